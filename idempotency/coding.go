package idempotency

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// decoders is the content codings that a replay can undo.
var decoders = map[string]func(io.Reader) (io.Reader, error){
	"identity": func(r io.Reader) (io.Reader, error) { return r, nil },
	"gzip":     func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	"deflate":  func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
}

// elements splits the lines of a header that is a list.
func elements(lines []string) []string {
	return strings.FieldsFunc(strings.ToLower(strings.Join(lines, ",")), func(r rune) bool { return r == ',' })
}

// parseCoding reads an element such as "gzip;q=0.5".
func parseCoding(element string) (name string, wanted bool) {
	name, weight, _ := strings.Cut(strings.Join(strings.Fields(element), ""), ";q=")
	q, err := strconv.ParseFloat(weight, 64)
	return strings.TrimPrefix(name, "x-"), err != nil || q > 0
}

// offerReadableCodings removes from Accept-Encoding the codings that a replay could not decode for a retry
// that does not accept them. It changes a copy of the header, which r shares with the original request.
func offerReadableCodings(r *http.Request) {
	offered := elements(r.Header["Accept-Encoding"])
	readable := slices.DeleteFunc(slices.Clone(offered), func(element string) bool {
		name, _ := parseCoding(element)
		return decoders[name] == nil
	})
	if len(readable) == len(offered) {
		return
	}
	r.Header = maps.Clone(r.Header)
	r.Header.Set("Accept-Encoding", "identity")
	if len(readable) > 0 {
		r.Header.Set("Accept-Encoding", strings.TrimSpace(strings.Join(readable, ",")))
	}
}

func accepts(r *http.Request, coding string) (accepted bool) {
	for _, element := range elements(r.Header["Accept-Encoding"]) {
		switch name, wanted := parseCoding(element); name {
		case coding:
			return wanted
		case "*":
			accepted = wanted
		}
	}
	return accepted
}

// readableBy returns a recorded body in a form that r accepts. If it has to decode the body, it corrects
// header to match.
func readableBy(r *http.Request, header http.Header, body []byte) (_ io.Reader, ok bool) {
	var codings []string
	for _, element := range elements(header["Content-Encoding"]) {
		name, _ := parseCoding(element)
		codings = append(codings, name)
	}
	if len(body) == 0 || !slices.ContainsFunc(codings, func(coding string) bool { return !accepts(r, coding) }) {
		return bytes.NewReader(body), true
	}
	plain, ok := decodeBody(codings, body)
	if !ok { // a client that names no coding has ruled none out
		return bytes.NewReader(body), r.Header["Accept-Encoding"] == nil
	}
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Digest", "Repr-Digest"} {
		header.Del(name)
	}
	if tag := header.Get("Etag"); strings.HasPrefix(tag, `"`) {
		header.Set("Etag", "W/"+tag)
	}
	return plain, true
}

func decodeBody(codings []string, body []byte) (plain io.Reader, ok bool) {
	plain = bytes.NewReader(body)
	for _, coding := range slices.Backward(codings) {
		if decoders[coding] == nil {
			return nil, false
		}
		var err error
		if plain, err = decoders[coding](plain); err != nil {
			return nil, false
		}
	}
	return plain, true
}
