package idempotency

import (
	"bufio"
	"cmp"
	"maps"
	"net"
	"net/http"
	"slices"
)

// notReplayed is the fields that belong to one client's session or to one transmission.
var notReplayed = []string{"Set-Cookie", "Set-Cookie2", "Connection", "Date", "Keep-Alive", "Trailer", "Transfer-Encoding"}

// phase says what happens to a write. Writes can come after the handler has returned, since Echo keeps the
// writer.
type phase int

const (
	holding  phase = iota // the write is buffered until the response is recorded
	passing               // the write comes from an outer layer, and goes to the client
	dropping              // the write is dropped, since the middleware has answered in the handler's place
)

// response buffers the handler's answer until it is recorded, so that a client that has seen it can count on a
// replay. An answer that is too large to store is sent at once.
type response struct {
	client    http.ResponseWriter
	gin       ginWriter // nil unless the client is behind one
	phase     phase
	onStatus  func(int)   // called with an outer layer's status before that is sent
	inherited http.Header // what outer middleware set, and will set afresh for a replay
	header    http.Header // as it was when the status became final; nil until then
	status    int
	body      []byte
	tooLarge  bool // the body passed maxBody, so it is no longer buffered

	sent   bool   // the client has the status
	tapped []byte // the body that the handler wrote to Gin directly
	unseen bool   // the handler wrote a body to the framework directly, and there is no copy
}

func newResponse(client http.ResponseWriter) *response {
	r := &response{client: client, gin: nearest[ginWriter](client), inherited: client.Header().Clone(), onStatus: func(int) {}}
	insertTap(client, &tap{status: func(int) {}, body: func(p []byte) {
		if r.phase == holding && len(r.tapped)+len(p) <= maxBody {
			r.tapped = append(r.tapped, p...)
		}
	}})
	return r
}

func (r *response) Header() http.Header { return r.client.Header() }

func (r *response) WriteHeader(status int) {
	switch {
	case status < http.StatusOK || r.sent || r.phase == dropping:
	case r.gin != nil && !r.begun(): // Gin may send the status at any time, and lets the handler change it until then
		r.status = status
		r.gin.WriteHeader(status)
	case r.phase == passing:
		r.sent = true
		r.onStatus(status)
		r.client.WriteHeader(status)
	default:
		r.begin(status)
	}
}

// Write never fails, because a handler that gave up when its client had gone would be run again.
func (r *response) Write(p []byte) (int, error) {
	switch r.phase {
	case holding:
		r.hold(p)
	case passing:
		r.WriteHeader(r.impliedStatus())
		_, _ = r.client.Write(p)
	case dropping:
	}
	return len(p), nil
}

func (r *response) hold(p []byte) {
	r.begin(r.impliedStatus())
	if !r.tooLarge && len(r.body)+len(p) > maxBody {
		r.tooLarge = true
		r.sendHeld()
	}
	if r.tooLarge {
		_, _ = r.client.Write(p)
	} else {
		r.body = append(r.body, p...)
	}
}

// Unwrap lets an http.ResponseController set deadlines. Flush and Hijack keep it
// from reaching the connection in other ways.
func (r *response) Unwrap() http.ResponseWriter { return r.client }

func (r *response) Flush() { _, _ = r.Write(nil) }

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return nil, nil, http.ErrNotSupported
}

func (r *response) begin(status int) {
	if !r.begun() {
		r.status, r.header = status, r.Header().Clone()
	}
}

func (r *response) begun() bool { return r.header != nil }

func (r *response) hasStatus() bool { return r.status != 0 || r.impliedStatus() != http.StatusOK }

// impliedStatus is what a body would go out with.
func (r *response) impliedStatus() int {
	if r.status == 0 && r.gin != nil {
		return r.gin.Status()
	}
	return cmp.Or(r.status, http.StatusOK)
}

// syncWithFramework learns what the handler wrote to the framework's own writer.
func (r *response) syncWithFramework() {
	if status, size := sentBy(r.client); status != 0 && !r.sent {
		r.begin(cmp.Or(r.status, status))
		r.sent = true
		tappedAll := size == len(r.tapped) && len(r.body) == 0
		r.unseen = size > 0 && !tappedAll
	}
}

func (r *response) setHeader(to http.Header) {
	clear(r.Header())
	maps.Copy(r.Header(), to)
}

func (r *response) sendHeld() {
	latest := r.Header().Clone()
	if !r.sent {
		r.sent = true
		r.setHeader(r.header)
		r.client.WriteHeader(r.status)
	}
	if len(r.body) > 0 { // an outer layer would compress even nothing
		_, _ = r.client.Write(r.body)
	}
	r.body = nil
	for name, values := range latest {
		if !slices.Equal(values, r.header[name]) { // a field that was set after the status is a trailer
			r.Header()[name] = values
		}
	}
}

// finish sends what is buffered. If the handler wrote nothing, it leaves the 200 to the server.
func (r *response) finish() {
	r.phase = passing
	if r.begun() && !r.tooLarge {
		r.sendHeld()
	}
}

// awaitStatus is finish for a handler that wrote nothing. It arranges for report to be called with the status
// that an outer layer sends later. conclusive says that, without such a call, the response is an empty 200.
func (r *response) awaitStatus(report func(status int, hasBody bool)) (conclusive bool) {
	// The status is sent before any body, so only a changed Content-Type shows that a body follows. The
	// handler itself may have set that, if it bypassed this writer.
	bodiless := r.inherited.Get("Content-Type")
	if r.status != 0 {
		bodiless = r.Header().Get("Content-Type")
	}
	r.onStatus = func(status int) { report(status, r.Header().Get("Content-Type") != bodiless) }
	r.finish()
	return watchStatus(r.client, r.onStatus)
}

// replace calls answer to respond in place of a handler that wrote nothing.
func (r *response) replace(answer func()) {
	r.phase = dropping
	r.setHeader(r.inherited)
	answer()
}

// discard leaves the answer to whoever recovers from the handler's panic.
func (r *response) discard() {
	r.phase = passing
	if r.sent {
		return
	}
	r.setHeader(r.inherited)
	if r.begun() && calledBy(echoPath) { // Echo takes the response for sent, and would leave its status at 200
		r.WriteHeader(http.StatusInternalServerError)
	}
	r.status, r.header = 0, nil
}

func (r *response) record() record {
	if r.unseen {
		return unseen(r.status)
	}
	header := r.header
	if !r.begun() {
		header = r.Header()
	}
	changed := map[string][][]byte{}
	for name := range r.inherited {
		if _, kept := header[name]; !kept {
			changed[name] = nil
		}
	}
	for name, values := range header {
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
	return record{Status: r.impliedStatus(), Dropped: r.tooLarge, Header: changed, body: slices.Concat(r.tapped, r.body)}
}
