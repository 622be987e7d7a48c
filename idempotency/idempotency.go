// Package idempotency is net/http middleware that makes a request safe to retry.
// A client sends an Idempotency-Key header, as in the IETF draft of that name. The
// handler runs for the first request with that key, on whichever server, and
// retries are sent the same response.
//
// The handler's work and the record of it are two writes. If a server crashes or
// loses its lock between them, a retry runs the handler again. Responses are held
// back until they are recorded, so this is not for streams or upgrades.
// docs/idempotency.md lists the statuses and limits, and shows how to mount the
// middleware on Echo and Gin.
package idempotency

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/dibs/dibs"
)

const (
	defaultKeep       = 24 * time.Hour
	maxKeep           = 100 * 365 * 24 * time.Hour
	defaultMaxRequest = 1 << 20
)

type config struct {
	locks      *dibs.Client
	caller     func(*http.Request) string
	required   bool
	keep       time.Duration
	wait       time.Duration
	maxRequest int64
	docs       string
	logger     *slog.Logger
	pending    *sync.Map // maps a key to its *run, while endLater waits for the status
}

// Option configures the middleware.
type Option func(*config)

// WithKeyRequired answers 400 to a request that has no key. By default such a
// request goes straight to the handler.
func WithKeyRequired() Option { return func(c *config) { c.required = true } }

// WithKeep sets how long a key is remembered, from the end of its first
// request. The default is 24 hours.
func WithKeep(keep time.Duration) Option { return func(c *config) { c.keep = keep } }

// WithWait lets a retry wait this long for the response to a request that is
// still in flight, before it gets 409. By default it gets 409 at once.
func WithWait(wait time.Duration) Option { return func(c *config) { c.wait = wait } }

// WithMaxRequestBody sets the longest body, in bytes, that a request with a key
// may have: it is held in memory. The default is 1 MiB, and a longer one gets 413.
func WithMaxRequestBody(bytes int64) Option { return func(c *config) { c.maxRequest = bytes } }

// WithDocs names the page that explains keys to your API's users. It becomes the
// "type" of each problem that the middleware reports.
func WithDocs(url string) Option { return func(c *config) { c.docs = url } }

// WithLogger logs why a request got 500 or 503, and responses that could not be
// recorded. Without one the middleware is silent.
func WithLogger(logger *slog.Logger) Option { return func(c *config) { c.logger = logger } }

// New returns the middleware. GET, HEAD, OPTIONS and TRACE pass through it untouched.
//
// caller says who sent a request, such as the ID of the authenticated account.
// Each caller has keys of its own, so that nobody is sent another's response. If
// it returns "", a request with a key gets 403.
//
// The handler's context does not end when the client hangs up, so that the work
// is finished and recorded. It ends at the request's deadline, if there is one,
// or when the lock is lost. A panic, a 5xx status and one that means "try later"
// (408, 409, 425, 429) are not recorded, and the next retry runs the handler again.
func New(locks *dibs.Client, caller func(*http.Request) string, opts ...Option) (func(http.Handler) http.Handler, error) {
	c := config{locks: locks, caller: caller, keep: defaultKeep, maxRequest: defaultMaxRequest, pending: new(sync.Map)}
	for _, opt := range opts {
		opt(&c)
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	c.logger = cmp.Or(c.logger, slog.New(slog.DiscardHandler))
	return func(next http.Handler) http.Handler { return &handler{c, next} }, nil
}

func (c config) check() error {
	switch {
	case c.locks == nil:
		return fmt.Errorf("%w: the client is nil", dibs.ErrInvalid)
	case c.caller == nil:
		return fmt.Errorf("%w: the function that names a request's caller is nil", dibs.ErrInvalid)
	case c.keep < time.Millisecond || c.keep > maxKeep:
		return fmt.Errorf("%w: the time to keep a key is %v, and must be from 1ms to 100 years", dibs.ErrInvalid, c.keep)
	case c.wait < 0:
		return fmt.Errorf("%w: the wait is %v, and cannot be negative", dibs.ErrInvalid, c.wait)
	case c.maxRequest < 0:
		return fmt.Errorf("%w: the limit on a request's body is %d, and cannot be negative", dibs.ErrInvalid, c.maxRequest)
	}
	return nil
}
