package idempotency

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
)

const (
	format    = 1
	maxRecord = 512 << 10 // the largest result that Once stores
	maxBody   = 500 << 10 // leaves room for the header
)

var errDamaged = errors.New("the stored response is damaged")

// record is a response as it is stored: the format's number and a line of JSON,
// each ended by a newline, and then the body.
type record struct {
	Request string `json:"request"`           // fingerprint.bytes
	Content string `json:"content,omitempty"` // fingerprint.content
	Status  int    `json:"status"`
	Dropped bool   `json:"too_large,omitempty"` // the header and the body are not kept
	Unseen  bool   `json:"unseen,omitempty"`    // they were dropped because they bypassed the middleware, not for their size

	// Header has bytes for values, as they need not be UTF-8. A field without values
	// is one that the handler removed.
	Header map[string][][]byte `json:"header,omitempty"`

	body []byte
}

func (r record) encode() []byte {
	if r.Dropped {
		r.Header, r.body = nil, nil
	}
	head, _ := json.Marshal(r) // cannot fail on these types
	stored := fmt.Appendf(nil, "%d\n%s\n%s", format, head, r.body)
	if len(stored) > maxRecord {
		r.Dropped = true
		return r.encode()
	}
	return stored
}

func decode(stored []byte) (record, error) {
	number, rest, _ := bytes.Cut(stored, []byte("\n"))
	found, _ := strconv.Atoi(string(number))
	if found > format {
		return record{}, fmt.Errorf("%w: the stored response is in format %d, and this release knows formats up to %d: upgrade dibs", errors.ErrUnsupported, found, format)
	}
	head, body, whole := bytes.Cut(rest, []byte("\n"))
	r := record{body: body}
	if found != format || !whole || json.Unmarshal(head, &r) != nil || !replayable(r.Status) {
		return record{}, errDamaged
	}
	return r, nil
}

func replayable(status int) bool {
	return status >= http.StatusOK && status < http.StatusInternalServerError
}

// shouldStore is false for a status that asks the client to try later, and for a failure whose body is
// unknown.
func (r record) shouldStore() bool {
	switch r.Status {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooEarly, http.StatusTooManyRequests:
		return false
	}
	return replayable(r.Status) && (!r.Unseen || r.Status < http.StatusBadRequest)
}

// unseen is the record of a response of which only the status is known.
func unseen(status int) record { return record{Status: status, Dropped: true, Unseen: true} }

func (r record) header() http.Header {
	header := http.Header{}
	for name, values := range r.Header {
		header[name] = nil
		for _, value := range values {
			header[name] = append(header[name], string(value))
		}
	}
	return header
}
