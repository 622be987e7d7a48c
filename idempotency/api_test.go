package idempotency

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
)

// api is a handler behind the middleware, which counts its runs.
type api struct {
	http.Handler
	t     *testing.T
	locks *dibs.Client
	runs  atomic.Int32
	log   bytes.Buffer
}

func newAPI(t *testing.T, handle http.HandlerFunc, opts ...Option) *api {
	return newAPIOn(t, memlock.New(), handle, opts...)
}

func newAPIOn(t *testing.T, store dibs.Backend, handle http.HandlerFunc, opts ...Option) *api {
	t.Helper()
	a := &api{t: t, locks: dibs.New(store)}
	t.Cleanup(func() { _ = a.locks.Close() })
	opts = append([]Option{WithLogger(slog.New(slog.NewTextHandler(&a.log, nil)))}, opts...)
	once, err := New(a.locks, func(r *http.Request) string { return r.Header.Get("User") }, opts...)
	if err != nil {
		t.Fatal(err)
	}
	a.Handler = once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.runs.Add(1)
		handle(w, r)
	}))
	return a
}

func echo(w http.ResponseWriter, r *http.Request) {
	w.WriteHeader(http.StatusCreated)
	_, _ = io.Copy(w, r.Body)
}

func request(method, target, body string) *http.Request {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header.Set("User", "ann")
	r.Header.Set(keyHeader, "k")
	return r
}

func charge() *http.Request { return request(http.MethodPost, "/charges", "amount=5") }

func with(r *http.Request, field string, values ...string) *http.Request {
	r.Header[field] = values
	return r
}

func (a *api) want(r *http.Request, status int, replayed bool) *httptest.ResponseRecorder {
	a.t.Helper()
	w := httptest.NewRecorder()
	a.ServeHTTP(w, r)
	if got := w.Header().Get(replayedHeader) == "true"; w.Code != status || got != replayed {
		a.t.Errorf("got %d, replayed %t; want %d, %t\n%.200s", w.Code, got, status, replayed, w.Body)
	}
	return w
}

func (a *api) wantProblem(r *http.Request, status int, detail string) {
	a.t.Helper()
	w := a.want(r, status, status == http.StatusGone)
	var problem struct {
		Title, Detail string
		Status        int
	}
	err := json.Unmarshal(w.Body.Bytes(), &problem)
	if err != nil || w.Header().Get("Content-Type") != "application/problem+json" ||
		problem.Status != status || problem.Title == "" || !strings.Contains(problem.Detail, detail) {
		a.t.Errorf("got %v %.200s, want a problem that says %q", w.Header(), w.Body, detail)
	}
}

func (a *api) wantRuns(n int32) {
	a.t.Helper()
	if got := a.runs.Load(); got != n {
		a.t.Errorf("the handler ran %d times, want %d", got, n)
	}
}

func (a *api) wantLog(text string) {
	a.t.Helper()
	if !strings.Contains(a.log.String(), text) {
		a.t.Errorf("the log lacks %q:\n%s", text, &a.log)
	}
}

// overHTTP sends a charge through a real server, and returns all that the client sees.
func overHTTP(t *testing.T, server *httptest.Server) (header, trailer http.Header, statusAndBody string) {
	t.Helper()
	r, _ := http.NewRequest(http.MethodPost, server.URL, nil)
	r.Header = charge().Header
	response, err := server.Client().Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.Header, response.Trailer, fmt.Sprintf("%d %s", response.StatusCode, body)
}
