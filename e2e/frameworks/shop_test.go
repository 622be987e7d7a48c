package frameworks

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
	"github.com/dibs/dibs/idempotency"
)

type middleware = func(http.Handler) http.Handler

const order = `{"amount":5}`

// visibility is how much of a response a way of mounting lets the middleware see.
type visibility int

const (
	statusOnly visibility = iota // only the status
	noErrors                     // all but what is rendered further out
	everything
)

// scenario is a handler's behaviour. Each framework has a handler at each path.
type scenario struct {
	path   string
	status int
	body   string // a part of the body
	outer  bool   // an outer layer renders it
}

var scenarios = []scenario{
	{path: "/created", status: 201, body: order},
	{path: "/large", status: 200, body: strings.Repeat("x", 100_000)},
	{path: "/empty", status: 204},
	{path: "/silent", status: 200},
	{path: "/moved", status: 303},
	{path: "/refused", status: 403, body: "no"},
	{path: "/declined", status: 402, body: "declined", outer: true},
	{path: "/broken", status: 500, outer: true},
	{path: "/panic", status: 500, outer: true},
}

// shop is a real server, which counts its handlers' runs.
type shop struct {
	*testing.T
	server *httptest.Server
	once   middleware
	runs   atomic.Int32
}

func newShop(t *testing.T, build func(*shop) http.Handler) *shop {
	locks := dibs.New(memlock.New())
	t.Cleanup(func() { _ = locks.Close() })
	once, err := idempotency.New(locks, func(*http.Request) string { return "ann" }, idempotency.WithWait(time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	s := &shop{T: t, once: once}
	s.server = httptest.NewServer(build(s))
	s.server.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	t.Cleanup(s.server.Close)
	return s
}

type answer struct {
	status                      int
	contentType, location, body string
}

func (a answer) String() string {
	return fmt.Sprintf("%d %q %q %.100q", a.status, a.contentType, a.location, a.body)
}

func (s *shop) post(path string) answer {
	r, _ := http.NewRequestWithContext(s.Context(), http.MethodPost, s.server.URL+path, strings.NewReader(order))
	r.Header.Set("Idempotency-Key", "k")
	response, err := s.server.Client().Do(r)
	if err != nil {
		s.Error(err)
		return answer{}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		s.Error(err)
	}
	return answer{response.StatusCode, response.Header.Get("Content-Type"), response.Header.Get("Location"), string(body)}
}

// run sends a request twice. A success runs once, and a failure stays one.
func (s *shop) run(c scenario, sees visibility) {
	first, second := s.post(c.path), s.post(c.path)
	if first.status != c.status || !strings.Contains(first.body, c.body) {
		s.Errorf("%s: got %v, want %d %.100q", c.path, first, c.status, c.body)
	}
	if gone := sees == statusOnly && c.status < 400 && second.status == http.StatusGone; second != first && !gone {
		s.Errorf("%s: got %v, and then %v", c.path, first, second)
	}
	recorded := c.status < 400 || c.status < 500 && (sees == everything || sees == noErrors && !c.outer)
	if runs := s.runs.Load(); recorded && runs != 1 || c.status >= 500 && runs != 2 {
		s.Errorf("%s: the handler ran %d times", c.path, runs)
	}
}

// runAll runs the scenarios side by side, since some wait for a second.
func runAll(t *testing.T, sees visibility, build func(*shop) http.Handler, more ...scenario) {
	t.Parallel()
	var all sync.WaitGroup
	for _, c := range slices.Concat(scenarios, more) {
		s := newShop(t, build)
		all.Go(func() { s.run(c, sees) })
	}
	all.Wait()
}

// logged is net/http middleware that hides the framework's writer.
func logged(once middleware) middleware {
	type hiding struct{ http.ResponseWriter }
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { once(next).ServeHTTP(hiding{w}, r) })
	}
}
