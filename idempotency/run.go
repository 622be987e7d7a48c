package idempotency

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/dibs/dibs"
)

// These say how long a framework may still send a status once the request's context has ended. That is usually
// the end of the request, but comes sooner if the client has hung up.
const (
	lateStatusTimeout       = time.Second
	lateStatusTimeoutHungUp = 10 * time.Second
)

// errNotStored makes Once record nothing.
var errNotStored = errors.New("the response is not one to replay")

// run is one call of Once. It has a goroutine of its own, since under a framework
// the outcome may be known only after the middleware has returned.
type run struct {
	key string

	ctx     context.Context // the lease's context, or nil if the handler is not to run
	outcome chan record
	done    chan struct{}

	// What Once returned.
	stored []byte
	err    error
}

// begin calls Once. It returns when this request holds the key's lock, or when Once has returned.
func (h *handler) begin(r *http.Request, key string, request fingerprint) *run {
	run := &run{key: key, outcome: make(chan record), done: make(chan struct{})}
	client, locked := r.Context(), make(chan context.Context)
	go func() {
		defer close(run.done)
		// A client that hangs up ends its wait, but not a run that has begun.
		ctx, cancel := context.WithCancel(context.WithoutCancel(client))
		defer cancel()
		stopCancel := context.AfterFunc(client, cancel)
		defer stopCancel()

		var rec record
		result, err := h.locks.Once(ctx, key, h.keep, func(ctx context.Context) ([]byte, error) {
			if !stopCancel() { // too late: the cancellation is on its way, and would cut the run short
				return nil, client.Err()
			}
			locked <- ctx
			rec = <-run.outcome
			if !rec.shouldStore() {
				return nil, errNotStored
			}
			rec.Request, rec.Content = request.bytes, request.content
			return rec.encode(), nil
		}, dibs.WithWait(h.wait))
		run.stored, run.err = result.Value, err

		if rec.shouldStore() && err != nil {
			h.logger.WarnContext(ctx, notRecorded, "key", key, "error", err)
		} else if rec.shouldStore() && rec.Unseen {
			h.logger.WarnContext(ctx, notSeen, "key", key, "status", rec.Status)
		}
	}()
	select {
	case run.ctx = <-locked:
	case <-run.done:
	}
	return run
}

// end gives the run its outcome, and returns when the key's lock is released. Only the first call counts.
func (r *run) end(rec record) {
	select {
	case r.outcome <- rec:
		<-r.done
	case <-r.done:
	}
}

func (r *run) abandon() { r.end(record{}) }

// endLater is for a handler that wrote nothing under Echo or Gin. It may have
// succeeded, or have left an error for an outer layer to render. So the key stays
// locked until a status is sent, or the request is over without one.
func (h *handler) endLater(run *run, response *response, r *http.Request) {
	recorded := response.record()
	fallback := unseen(recorded.Status)
	conclusive := response.awaitStatus(func(status int, hasBody bool) {
		if status == recorded.Status && !hasBody {
			run.end(recorded)
		} else {
			run.end(unseen(status))
		}
	})
	if conclusive {
		fallback = recorded
	}

	request, timeout := r.Context(), lateStatusTimeout
	if request.Err() != nil {
		timeout = lateStatusTimeoutHungUp
	}
	h.pending.Store(run.key, run)
	go func() {
		defer h.pending.CompareAndDelete(run.key, run)
		// Only an http.Server is sure to end the request's context.
		if request.Value(http.ServerContextKey) != nil && request.Done() != nil {
			select {
			case <-request.Done():
			case <-run.ctx.Done():
			}
		}
		select {
		case <-time.After(timeout):
		case <-run.ctx.Done():
		}
		run.end(fallback)
	}()
}

// awaitPending waits for a run that endLater left open on this server. Otherwise a client that already has its
// answer could get 409 for a retry.
func (h *handler) awaitPending(r *http.Request, key string) {
	if open, ok := h.pending.Load(key); ok {
		select {
		case <-open.(*run).done:
		case <-r.Context().Done():
		case <-time.After(lateStatusTimeoutHungUp):
		}
	}
}
