package idempotency

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestAReplayHasTheHandlersHeadersButNoCookies(t *testing.T) {
	a := newAPI(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.Header()["Link"] = []string{"</a>", "</caf\xe9>"}
		w.Header()["set-cookie"] = []string{"b=2"}
		w.Header()["Content-Type"] = nil
		w.Header().Set("Set-Cookie", "a=1")
		w.Header().Set("Trailer", "Checksum")
		w.Header().Del("Cache-Control")
		w.WriteHeader(http.StatusAccepted)
		w.Header().Set("Too-Late", "yes")
		w.WriteHeader(http.StatusTeapot)
		_, _ = io.WriteString(w, "\x00\n\xff")
		w.Header().Set("Checksum", "7")
	})
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Request-Id", strconv.FormatInt(requests.Add(1), 10))
		w.Header().Set("Cache-Control", "no-store")
		a.ServeHTTP(w, r)
	}))
	defer server.Close()

	links := []string{"</a>", "</caf\xe9>"}
	for _, want := range []struct{ header, trailer http.Header }{
		{http.Header{"Link": links, "Request-Id": {"1"}, "Set-Cookie": {"a=1", "b=2"}}, http.Header{"Checksum": {"7"}}},
		{http.Header{"Link": links, "Request-Id": {"2"}, "Content-Length": {"3"}, replayedHeader: {"true"}}, nil},
	} {
		header, trailer, answer := overHTTP(t, server)
		header.Del("Date")
		if answer != "202 \x00\n\xff" || !reflect.DeepEqual(header, want.header) || !reflect.DeepEqual(trailer, want.trailer) {
			t.Errorf("got %q %q %q, want %q", answer, header, trailer, want)
		}
	}
}

func TestAHandlerCanSetDeadlinesButNotTakeTheConnection(t *testing.T) {
	server := httptest.NewServer(newAPI(t, func(w http.ResponseWriter, _ *http.Request) {
		control := http.NewResponseController(w)
		if err := errors.Join(control.SetWriteDeadline(time.Time{}), control.Flush()); err != nil {
			t.Error(err)
		}
		if _, _, err := control.Hijack(); !errors.Is(err, http.ErrNotSupported) {
			t.Errorf("Hijack returned %v", err)
		}
		_, _ = io.WriteString(w, "done")
	}))
	defer server.Close()
	for range 2 {
		if _, _, answer := overHTTP(t, server); answer != "200 done" {
			t.Errorf("got %q", answer)
		}
	}
}

func TestAResponseTooLargeToKeepIsSentWholeAndNotRunTwice(t *testing.T) {
	for name, c := range map[string]struct {
		header, body int
		kept         bool
	}{
		"at the limit":  {8 << 10, maxBody, true},
		"one byte over": {0, maxBody + 1, false},
		"far over":      {0, 4 * maxBody, false},
		"by its header": {64 << 10, maxBody, false},
	} {
		t.Run(name, func(t *testing.T) {
			body := strings.Repeat("0123456789", c.body/10+1)[:c.body]
			a := newAPI(t, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Padding", strings.Repeat("x", c.header))
				_, _ = io.Copy(w, io.LimitReader(strings.NewReader(body), int64(c.body))) // in pieces
			})
			if a.want(charge(), 200, false).Body.String() != body {
				t.Error("the first response is not whole")
			}
			if !c.kept {
				a.wantProblem(charge(), 410, "with status 200")
			} else if a.want(charge(), 200, true).Body.String() != body {
				t.Error("the replay is not whole")
			}
			a.wantProblem(request(http.MethodPost, "/other", ""), 422, "another")
			a.wantRuns(1)
		})
	}
}

func TestWhatAnOuterLayerWritesAfterASilentHandlerReachesTheClient(t *testing.T) {
	var kept http.ResponseWriter
	a := newAPI(t, func(w http.ResponseWriter, _ *http.Request) { kept = w })
	inner := a.Handler
	a.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		inner.ServeHTTP(w, r)
		http.Error(kept, "declined", http.StatusPaymentRequired)
	})
	if body := a.want(charge(), 402, false).Body.String(); body != "declined\n" {
		t.Errorf("got %q", body)
	}
}

func TestAPanicTakesTheHandlersHeadersAlong(t *testing.T) {
	a := newAPI(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/charges/7")
		panic("boom")
	})
	w := httptest.NewRecorder()
	defer func() {
		_ = recover()
		if len(w.Header()) > 0 {
			t.Errorf("whoever recovers would send %v", w.Header())
		}
	}()
	a.ServeHTTP(w, charge())
}

type goneClient struct{ http.ResponseWriter }

func (goneClient) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestAClientThatLeavesDuringALargeResponseCausesNoSecondRun(t *testing.T) {
	a := newAPI(t, func(w http.ResponseWriter, _ *http.Request) {
		if _, err := w.Write(make([]byte, 2*maxBody)); err != nil {
			panic(http.ErrAbortHandler) // as httputil.ReverseProxy does
		}
	})
	a.ServeHTTP(goneClient{httptest.NewRecorder()}, charge())
	a.wantProblem(charge(), 410, "too large")
	a.wantRuns(1)
}
