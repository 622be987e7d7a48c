package idempotency

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"

	"github.com/dibs/dibs"
)

const replayedHeader = "Idempotent-Replayed"

// The messages in the log.
const (
	notServed   = "dibs: idempotent request not served"
	notRecorded = "dibs: idempotent response not recorded"
	notSeen     = "dibs: idempotent response went around the middleware"
)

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
	closed := errors.Is(err, http.ErrBodyReadAfterClose)
	if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
		h.problem(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("A request with an Idempotency-Key may have a body of up to %d bytes.", h.maxRequest))
		return
	}
	if err != nil && !closed {
		h.problem(w, http.StatusBadRequest, "The request's body could not be read.")
		return
	}
	caller := h.callerOf(r, body)
	if caller == "" {
		h.problem(w, http.StatusForbidden, "Only a known caller can use an Idempotency-Key.")
		return
	}
	key = onceKey(caller, key)
	short := r.Body != nil && r.ContentLength > int64(len(body))
	request, err := fingerprintOf(r, body, closed || short)
	if err != nil {
		h.logger.WarnContext(r.Context(), notServed, "key", key, "error", err)
		h.problem(w, http.StatusInternalServerError, "The server read the request's body before it checked the Idempotency-Key, so it cannot tell a retry from another request.")
		return
	}
	h.serveOnce(w, r, key, request, body)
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

// withBody returns a copy of r with a fresh reader of body. The caller must call cleanUp, because the server
// removes the temporary files of uploads only for its own request.
func withBody(ctx context.Context, r *http.Request, body []byte) (_ *http.Request, cleanUp func()) {
	inherited := r.MultipartForm
	r = r.WithContext(ctx)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return r, func() {
		if r.MultipartForm != nil && r.MultipartForm != inherited {
			_ = r.MultipartForm.RemoveAll()
		}
	}
}

func (h *handler) callerOf(r *http.Request, body []byte) string {
	r, cleanUp := withBody(r.Context(), r, body)
	defer cleanUp()
	return h.caller(r)
}

func (h *handler) serveOnce(w http.ResponseWriter, r *http.Request, key string, request fingerprint, body []byte) {
	h.awaitPending(r, key)
	run := h.begin(r, key, request)
	switch {
	case run.ctx != nil:
		h.serve(run, w, r, body)
	case errors.Is(run.err, dibs.ErrBusy):
		w.Header().Set("Retry-After", "1")
		h.problem(w, http.StatusConflict, "A request with this Idempotency-Key is still in flight. Retry it unchanged.")
	case run.err != nil:
		h.unavailable(w, r, key, run.err)
	default:
		h.replay(w, r, key, request, run.stored)
	}
}

// serve calls the handler, and makes sure that the run ends, even after a panic.
func (h *handler) serve(run *run, w http.ResponseWriter, r *http.Request, body []byte) {
	ctx := run.ctx
	if deadline, ok := r.Context().Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	inner, cleanUp := withBody(ctx, r, body)
	defer cleanUp()
	offerReadableCodings(inner)

	response := newResponse(w)
	panicking := true
	defer func() {
		if panicking {
			run.abandon()
			response.discard()
		}
	}()
	if ctx.Err() == nil {
		// An adapter may give the handler r itself. The server needs its own body back.
		drained := r.Body
		r.Body = io.NopCloser(bytes.NewReader(body))
		h.next.ServeHTTP(response, inner)
		r.Body = drained
	}
	panicking = false

	response.syncWithFramework()
	switch {
	case ctx.Err() != nil && !response.hasStatus(): // a cancelled handler that wrote nothing has not succeeded
		cause := context.Cause(ctx)
		run.abandon()
		response.replace(func() { h.unavailable(w, r, run.key, cause) })
	case !response.begun() && underFramework():
		h.endLater(run, response, r)
	default:
		run.end(response.record())
		response.finish()
	}
}

func (h *handler) replay(w http.ResponseWriter, r *http.Request, key string, request fingerprint, stored []byte) {
	rec, err := decode(stored)
	if err != nil {
		h.unavailable(w, r, key, err)
		return
	}
	if !request.matches(rec) {
		h.problem(w, http.StatusUnprocessableEntity, "This Idempotency-Key was used for a request with another method, path, query or body.")
		return
	}
	w.Header().Set(replayedHeader, "true")
	const carriedOut = "The request was carried out, with status %d, but its response "
	header := rec.header()
	body, readable := readableBy(r, header, rec.body)
	switch {
	case rec.Unseen:
		h.problem(w, http.StatusGone, "The request was carried out, but its response was not kept.")
	case rec.Dropped:
		h.problem(w, http.StatusGone, fmt.Sprintf(carriedOut+"was too large to keep.", rec.Status))
	case !readable:
		h.problem(w, http.StatusNotAcceptable, fmt.Sprintf(carriedOut+"needs the Accept-Encoding of the first request.", rec.Status))
	default:
		maps.Copy(w.Header(), header)
		w.Header().Set(replayedHeader, "true")
		w.WriteHeader(rec.Status)
		_, _ = io.Copy(w, body)
	}
}

// unavailable answers 503. It only logs the cause, which may name the store's hosts.
func (h *handler) unavailable(w http.ResponseWriter, r *http.Request, key string, cause error) {
	if !errors.Is(cause, context.Canceled) {
		h.logger.WarnContext(r.Context(), notServed, "key", key, "error", cause)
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
