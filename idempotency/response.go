package idempotency

import (
	"bufio"
	"maps"
	"net"
	"net/http"
	"slices"
)

// notReplayed is the fields that belong to one client's session or to one transmission.
var notReplayed = []string{"Set-Cookie", "Set-Cookie2", "Connection", "Date", "Keep-Alive", "Trailer", "Transfer-Encoding"}

// response holds the handler's answer back until it is recorded, so that a client
// that has seen it can count on a replay. One that is too large to keep is let through.
type response struct {
	client    http.ResponseWriter
	inherited http.Header // what outer middleware set, and will set afresh for a replay
	live      http.Header // the handler's
	header    http.Header // live as it was at WriteHeader; nil until then
	status    int
	body      []byte
	tooLarge  bool // what there was has been sent
}

func newResponse(client http.ResponseWriter) *response {
	return &response{client: client, inherited: client.Header().Clone(), live: client.Header().Clone()}
}

func (r *response) Header() http.Header { return r.live }

func (r *response) WriteHeader(status int) {
	if informational := status/100 == 1; !informational && !r.begun() {
		r.status, r.header = status, r.live.Clone()
	}
}

// Write never fails: a handler that gave up because its client had gone would be
// run again.
func (r *response) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if !r.tooLarge && len(r.body)+len(p) > maxBody {
		r.tooLarge = true
		r.sendHeld()
	}
	if r.tooLarge {
		_, _ = r.client.Write(p)
	} else {
		r.body = append(r.body, p...)
	}
	return len(p), nil
}

// Unwrap lets an http.ResponseController set deadlines. Flush and Hijack keep it
// from reaching the connection in other ways.
func (r *response) Unwrap() http.ResponseWriter { return r.client }

func (r *response) Flush() { r.WriteHeader(http.StatusOK) }

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return nil, nil, http.ErrNotSupported
}

func (r *response) begun() bool { return r.header != nil }

func (r *response) replayable() bool { return replayable(r.status) }

func (r *response) sendHeld() {
	clear(r.client.Header())
	maps.Copy(r.client.Header(), r.header)
	r.client.WriteHeader(r.status)
	_, _ = r.client.Write(r.body)
	r.body = nil
}

func (r *response) finish() {
	if !r.tooLarge {
		r.sendHeld()
	}
	for name, values := range r.live {
		if !slices.Equal(values, r.header[name]) { // set late, so a trailer
			r.client.Header()[name] = values
		}
	}
}

func (r *response) record(request string) record {
	changed := map[string][][]byte{}
	for name := range r.inherited {
		if _, kept := r.header[name]; !kept {
			changed[name] = nil
		}
	}
	for name, values := range r.header {
		if before, had := r.inherited[name]; had && slices.Equal(before, values) {
			continue
		}
		changed[name] = nil
		for _, value := range values {
			changed[name] = append(changed[name], []byte(value))
		}
	}
	maps.DeleteFunc(changed, func(name string, _ [][]byte) bool {
		return slices.Contains(notReplayed, http.CanonicalHeaderKey(name))
	})
	return record{Request: request, Status: r.status, TooLarge: r.tooLarge, Header: changed, body: r.body}
}
