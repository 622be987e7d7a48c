package idempotency

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/dibs/dibs"
)

const replayedHeader = "Idempotent-Replayed"

// errNotKept has Once record nothing.
var errNotKept = errors.New("the response is not one to replay")

type handler struct {
	config
	next http.Handler
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	fields := r.Header.Values(keyHeader)
	if isSafe(r.Method) || (len(fields) == 0 && !h.required) {
		h.next.ServeHTTP(w, r)
		return
	}
	key, err := parseKey(fields)
	if err != nil {
		h.problem(w, http.StatusBadRequest, "The Idempotency-Key header "+err.Error()+".")
		return
	}
	body, err := h.readBody(w, r)
	if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
		h.problem(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("A request with an Idempotency-Key may have a body of up to %d bytes.", h.maxRequest))
		return
	} else if err != nil {
		h.problem(w, http.StatusBadRequest, "The request's body could not be read.")
		return
	}
	caller := h.caller(withBody(r.Context(), r, body))
	if caller == "" {
		h.problem(w, http.StatusForbidden, "Only a known caller can use an Idempotency-Key.")
		return
	}
	h.serveOnce(w, r, onceKey(caller, key), body)
}

func isSafe(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions || method == http.MethodTrace
}

func (h *handler) readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.Body == nil { // as in a request that a test made by hand
		return nil, nil
	}
	return io.ReadAll(http.MaxBytesReader(w, r.Body, h.maxRequest))
}

func withBody(ctx context.Context, r *http.Request, body []byte) *http.Request {
	r = r.WithContext(ctx)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return r
}

func (h *handler) serveOnce(w http.ResponseWriter, r *http.Request, key string, body []byte) {
	// A client that hangs up ends its wait, but not a run that has begun.
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	detach := context.AfterFunc(r.Context(), cancel)
	defer detach()

	request := fingerprint(r, body)
	response := newResponse(w)
	result, err := h.locks.Once(ctx, key, h.keep, func(ctx context.Context) ([]byte, error) {
		if !detach() { // too late: the cancellation is on its way, and would cut the run short
			return nil, r.Context().Err()
		}
		if err := h.run(ctx, response, r, body); err != nil {
			return nil, err
		}
		return response.record(request).encode(), nil
	}, dibs.WithWait(h.wait))

	switch {
	case response.begun():
		if err != nil && response.replayable() {
			h.logger.WarnContext(ctx, "dibs: idempotent response not recorded", "key", key, "error", err)
		}
		response.finish()
	case errors.Is(err, dibs.ErrBusy):
		w.Header().Set("Retry-After", "1")
		h.problem(w, http.StatusConflict, "A request with this Idempotency-Key is still in flight. Retry it unchanged.")
	case err != nil:
		h.unavailable(w, r, key, err)
	default:
		h.replay(w, r, key, request, result.Value)
	}
}

// run calls the handler, and returns an error unless its response is to be recorded.
func (h *handler) run(ctx context.Context, response *response, r *http.Request, body []byte) error {
	if deadline, ok := r.Context().Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	if ctx.Err() == nil {
		h.next.ServeHTTP(response, withBody(ctx, r, body))
	}
	// Silence usually means 200, but not from a handler that was told to stop.
	if !response.begun() && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	response.WriteHeader(http.StatusOK)
	if !response.replayable() {
		return errNotKept
	}
	return nil
}

func (h *handler) replay(w http.ResponseWriter, r *http.Request, key, request string, stored []byte) {
	rec, err := decode(stored)
	switch {
	case err != nil:
		h.unavailable(w, r, key, err)
	case rec.Request != request:
		h.problem(w, http.StatusUnprocessableEntity, "This Idempotency-Key was used for a request with another method, path, query or body.")
	case rec.TooLarge:
		w.Header().Set(replayedHeader, "true")
		h.problem(w, http.StatusGone, fmt.Sprintf("The request was carried out, with status %d, but its response was too large to keep.", rec.Status))
	default:
		rec.copyHeader(w.Header())
		w.Header().Set(replayedHeader, "true")
		w.WriteHeader(rec.Status)
		_, _ = w.Write(rec.body)
	}
}

// unavailable keeps the cause from the client: it names hosts of the store.
func (h *handler) unavailable(w http.ResponseWriter, r *http.Request, key string, cause error) {
	if !errors.Is(cause, context.Canceled) {
		h.logger.WarnContext(r.Context(), "dibs: idempotent request not served", "key", key, "error", cause)
	}
	w.Header().Set("Retry-After", "1")
	h.problem(w, http.StatusServiceUnavailable, "The request could not be served now. Retry it with the same Idempotency-Key.")
}

// problem answers in the form of RFC 9457.
func (h *handler) problem(w http.ResponseWriter, status int, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct {
		Type   string `json:"type,omitempty"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{h.docs, http.StatusText(status), status, detail})
}
