package idempotency

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

var errBodyGone = errors.New("an outer layer read the request's body, and did not put it back")

// fingerprint tells a retry from another request under the same key. Both digests
// are stored, and cover the method and the target too.
type fingerprint struct {
	bytes   string // digest of the body as it was read; older releases compare only this
	content string // digest of the body's meaning, if its media type is known
	parsed  bool   // an outer layer consumed the body as a form, so bytes covers none of it
}

// fingerprintOf returns the request's fingerprint. short says that body has fewer bytes than the client sent.
func fingerprintOf(r *http.Request, body []byte, short bool) (f fingerprint, err error) {
	// RequestURI is as the client sent it, whatever a router has stripped from URL.
	method, target := []byte(r.Method), []byte(cmp.Or(r.RequestURI, r.URL.RequestURI()))
	f.bytes = digest(method, target, body)

	var content string
	hasForm := len(r.PostForm) > 0 || r.MultipartForm != nil && len(r.MultipartForm.File) > 0
	switch blank := len(bytes.TrimSpace(body)) == 0; { // parsers leave the last line break unread
	case !blank:
		content = contentOf(r.Header.Get("Content-Type"), body)
	case short && !hasForm:
		return f, errBodyGone
	case r.PostForm != nil:
		f.parsed = true
		content, err = parsedContent(r)
	}
	if content != "" {
		f.content = digest(method, target, []byte(content))
	}
	return f, err
}

func (f fingerprint) matches(rec record) bool {
	if rec.Content != "" && (f.parsed || f.content == rec.Content) {
		return f.content == rec.Content
	}
	return f.bytes == rec.Request
}

// contentOf returns a canonical form of a JSON or multipart body, or "" if the body can only be compared byte
// for byte.
func contentOf(contentType string, body []byte) string {
	kind, params, _ := mime.ParseMediaType(contentType)
	switch {
	case strings.HasPrefix(kind, "multipart/") && bytes.Contains(body, []byte("--"+params["boundary"]+"--")): // the closing boundary shows that the body is whole
		return multipartContent(multipart.NewReader(bytes.NewReader(body), params["boundary"]))
	// JSON often comes without a type, or with curl's default one.
	case kind == "application/json", strings.HasSuffix(kind, "+json"), kind == "", kind == "application/x-www-form-urlencoded":
		if json.Valid(body) { // json.Valid also bounds the depth of the recursion
			decoder := json.NewDecoder(bytes.NewReader(body))
			decoder.UseNumber()
			return jsonContent(decoder)
		}
	}
	return ""
}

// jsonContent reads one valid value, and leaves out spacing, escapes and the order
// of members. Numbers stay as written, since rounding would merge amounts. It gives
// up where parsers may differ: on broken Unicode, and on a name that is repeated,
// even in another case.
func jsonContent(decoder *json.Decoder) string {
	token, _ := decoder.Token()
	open, nested := token.(json.Delim)
	if !nested {
		text, _ := json.Marshal(token)
		if bytes.ContainsRune(text, unicode.ReplacementChar) {
			return ""
		}
		return string(text)
	}
	var items [][]byte
	names := map[string]bool{}
	for decoder.More() {
		var name string
		if open == '{' {
			name = jsonContent(decoder)
			folded := strings.ToLower(strings.ToUpper(name))
			if name == "" || names[folded] {
				return ""
			}
			names[folded] = true
		}
		value := jsonContent(decoder)
		if value == "" {
			return ""
		}
		items = append(items, []byte(name+value))
	}
	_, _ = decoder.Token()
	if open == '{' {
		slices.SortFunc(items, bytes.Compare)
	}
	return open.String() + digest(items...)
}

// multipartContent returns a digest of the parts without the boundary, which a client picks anew for each
// retry.
func multipartContent(parts *multipart.Reader) string {
	var items [][]byte
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a wrapped one is an error
			return "multipart" + digest(items...)
		} else if err != nil {
			return ""
		}
		item, err := partContent(part.Header, part)
		if err != nil {
			return ""
		}
		items = append(items, item)
	}
}

func partContent(header map[string][]string, data io.Reader) ([]byte, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, data)
	return hash.Sum([]byte(url.Values(header).Encode())), err
}

// parsedContent returns a digest of what ParseForm or ParseMultipartForm made of the body.
func parsedContent(r *http.Request) (string, error) {
	items := [][]byte{[]byte(r.PostForm.Encode())}
	if r.MultipartForm != nil {
		for _, name := range slices.Sorted(maps.Keys(r.MultipartForm.File)) {
			for _, upload := range r.MultipartForm.File[name] {
				file, err := upload.Open()
				if err != nil {
					return "", err
				}
				item, err := partContent(upload.Header, file)
				if err := errors.Join(err, file.Close()); err != nil {
					return "", err
				}
				items = append(items, item)
			}
		}
	}
	return "form" + digest(items...), nil
}
