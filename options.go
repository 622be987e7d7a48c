package dibs

import (
	"log/slog"
	"math"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

const (
	defaultTTL = 15 * time.Second
	minTTL     = 100 * time.Millisecond
	maxTTL     = 24 * time.Hour
	maxLimit   = 1_000_000
	forever    = time.Duration(math.MaxInt64)
)

// terms is what a claim asks for. Waiters with equal terms can share one.
type terms struct {
	mode    driver.Mode
	limit   int
	ttl     time.Duration
	label   string
	renewed bool
}

type settings struct {
	terms
	wait time.Duration
}

func defaultSettings() settings {
	return settings{terms: terms{mode: driver.Exclusive, ttl: defaultTTL, renewed: true}, wait: forever}
}

func (s settings) with(opts []Option) (settings, error) {
	for _, opt := range opts {
		if opt.apply == nil {
			continue
		}
		var err error
		if s, err = opt.apply(s); err != nil {
			return s, err
		}
	}
	return s, nil
}

// Option adjusts one acquisition. Given to [New] or [Open], it is the default
// for all of that client's. The zero Option does nothing.
type Option struct {
	apply func(settings) (settings, error)
}

// WithTTL sets how long the lock outlives a holder that crashed or was cut off:
// from 100 ms to 24 h, and 15 s by default. It does not limit the work, as the
// lease is renewed every third of it.
func WithTTL(ttl time.Duration) Option {
	return Option{func(s settings) (settings, error) {
		if ttl < minTTL || ttl > maxTTL {
			return s, driver.Invalidf("the TTL is %v, and must be from 100ms to 24h", ttl)
		}
		s.ttl = ttl.Truncate(time.Millisecond) // as the stores count
		return s, nil
	}}
}

// WithWait gives up with [ErrBusy] after waiting this long. The first attempt
// is always completed, so 0 means "only if it is free". By default only the
// context bounds the wait.
func WithWait(wait time.Duration) Option {
	return Option{func(s settings) (settings, error) {
		if wait < 0 {
			return s, driver.Invalidf("the wait is %v, and cannot be negative", wait)
		}
		s.wait = wait
		return s, nil
	}}
}

// WithoutRenewal lets the lease end after its TTL, unless [Lease.Extend] is called.
func WithoutRenewal() Option {
	return Option{func(s settings) (settings, error) {
		s.renewed = false
		return s, nil
	}}
}

// WithShared asks for a read lock, which any number of callers hold together.
func WithShared() Option {
	return Option{func(s settings) (settings, error) {
		if s.mode == driver.Permit {
			return s, errTwoModes
		}
		s.mode = driver.Shared
		return s, nil
	}}
}

// WithLimit asks for one of n permits, from 1 to 1,000,000: a semaphore. Where
// callers disagree on n, the smallest among the holders and the caller applies.
func WithLimit(n int) Option {
	return Option{func(s settings) (settings, error) {
		if n < 1 || n > maxLimit {
			return s, driver.Invalidf("the limit is %d, and must be from 1 to %d", n, maxLimit)
		}
		if s.mode == driver.Shared {
			return s, errTwoModes
		}
		s.mode, s.limit = driver.Permit, n
		return s, nil
	}}
}

var errTwoModes = driver.Invalidf("a lock is either shared or limited, not both")

// WithLabel adds a note for operators, shown beside the holder's host and pid:
// up to 255 bytes of UTF-8 without control characters.
func WithLabel(label string) Option {
	return Option{func(s settings) (settings, error) {
		s.label = label
		return s, driver.CheckText("label", label, driver.MaxLabel)
	}}
}

// ClientOption configures a [Client]. Every [Option] is one.
type ClientOption interface {
	configure(*Client) error
}

func (o Option) configure(c *Client) (err error) {
	c.defaults, err = c.defaults.with([]Option{o})
	return err
}

type clientOption func(*Client)

func (o clientOption) configure(c *Client) error {
	o(c)
	return nil
}

// WithLogger has the client log lost leases and failed renewals and releases.
// Without one it is silent.
func WithLogger(logger *slog.Logger) ClientOption {
	return clientOption(func(c *Client) {
		if logger != nil {
			c.logger = logger
		}
	})
}

// WithObserver adds an observer to the client's.
func WithObserver(observer Observer) ClientOption {
	return clientOption(func(c *Client) {
		if observer != nil {
			c.observers = append(c.observers, observer)
		}
	})
}
