package idempotency

import (
	"bytes"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
)

const formType = "application/x-www-form-urlencoded"

func typed(contentType, body string) *http.Request {
	return with(request(http.MethodPost, "/charges", body), "Content-Type", contentType)
}

// upload has a new boundary each time.
func upload(note, name, data string) *http.Request {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	_ = form.WriteField("note", note)
	file, _ := form.CreateFormFile("file", name)
	_, _ = io.WriteString(file, data)
	_ = form.Close()
	return typed(form.FormDataContentType(), body.String())
}

// parsed is r behind a layer that looks for a CSRF token.
func parsed(r *http.Request) *http.Request {
	r.FormValue("token")
	return r
}

func TestJSONIsComparedByWhatItSays(t *testing.T) {
	for _, c := range []struct {
		first, second string
		same          bool
	}{
		{`{"a":1,"b":2}`, `{"b":2,"a":1}`, true},
		{`[{"a":"é/","b":{"c":null,"d":[]}}]`, `[ {"b": {"d":[], "c":null}, "a":"\u00e9\/"} ]` + "\n", true},
		{`{"a":1,"a":2}`, `{"a":1,"a":2}`, true},
		{`{"a":1,"b":2}`, `{"a":2,"b":1}`, false},
		{`[1,2]`, `[2,1]`, false},
		{`[1,2]`, `[12]`, false},
		{`{"a":1}`, `{"a":"1"}`, false},
		{`{"a":{}}`, `{"a":[]}`, false},
		{`{"a":9007199254740992}`, `{"a":9007199254740993}`, false},
		{`{"a":1,"a":2}`, `{"a":2,"a":1}`, false},
		{`{"a":1,"A":2}`, `{"A":2,"a":1}`, false},
		{`["\ud800"]`, `["\ud801"]`, false},
		{"[\"\xfe\"]", "[\"\xff\"]", false},
		{`{"a":1} 1`, `{"a":1} 2`, false},
	} {
		for _, contentType := range []string{"application/json; charset=utf-8", "application/merge-patch+json", ""} {
			t.Run(c.first+c.second, func(t *testing.T) {
				a := newAPI(t, echo)
				a.want(typed(contentType, c.first), 201, false)
				a.want(typed(contentType, c.second), map[bool]int{true: 201, false: 422}[c.same], c.same)
			})
		}
	}
}

func TestTheSameBytesMatchUnderAnyType(t *testing.T) {
	a := newAPI(t, echo)
	a.want(typed("application/json", `{"a":1}`), 201, false)
	a.want(typed("text/plain", `{"a":1}`), 201, true)
	a.want(typed("text/plain", `{"a": 1}`), 422, false)
	a.want(request(http.MethodPost, "/refunds", `{"a":1}`), 422, false)
}

func TestAnUploadIsComparedWithoutItsBoundary(t *testing.T) {
	for name, outer := range map[string]func(*http.Request) *http.Request{
		"unread": func(r *http.Request) *http.Request { return r }, "parsed": parsed,
	} {
		t.Run(name, func(t *testing.T) {
			a := newAPI(t, echo)
			a.want(outer(upload("hi", "a.txt", "data")), 201, false)
			a.want(outer(upload("hi", "a.txt", "data")), 201, true)
			a.want(outer(upload("ho", "a.txt", "data")), 422, false)
			a.want(outer(upload("hi", "b.txt", "data")), 422, false)
			a.want(outer(upload("hi", "a.txt", "date")), 422, false)
		})
	}
}

func TestAnUploadThatWasCutShortIsAnotherRequest(t *testing.T) {
	const start = "--b\r\nA: 1\r\n\r\ndata\r\n--b"
	a := newAPI(t, echo)
	a.want(typed("multipart/mixed; boundary=b", start+"--\r\n"), 201, false)
	for _, cut := range []string{start, start + "\r\n", start + "\r\nA: 2\r\n", start + "\r\nA: 2\r\n\r\nmore"} {
		a.want(typed("multipart/mixed; boundary=b", cut), 422, false)
	}
}

func TestAFormThatAnOuterLayerParsedIsCompared(t *testing.T) {
	for _, first := range []string{"n=1", ""} {
		a := newAPI(t, echo)
		a.want(parsed(typed(formType, first)), 201, false)
		a.want(parsed(typed(formType, first)), 201, true)
		a.want(parsed(typed(formType, "n=2")), 422, false)
		chunked := typed(formType, "n=3")
		chunked.ContentLength = -1
		a.want(parsed(chunked), 422, false)
	}
}

type closedBody struct{ io.Closer }

func (closedBody) Read([]byte) (int, error) { return 0, http.ErrBodyReadAfterClose }

func TestABodyThatAnOuterLayerUsedUpIsRefused(t *testing.T) {
	for name, use := range map[string]func(*http.Request){
		"read":               func(r *http.Request) { _, _ = io.ReadAll(r.Body) },
		"but for line break": func(r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, r.ContentLength-1) },
		"and no form":        func(r *http.Request) { _, _ = io.ReadAll(parsed(r).Body) },
		"closed":             func(r *http.Request) { r.Body, r.ContentLength = closedBody{r.Body}, -1 },
	} {
		t.Run(name, func(t *testing.T) {
			a, r := newAPI(t, echo), typed("application/json", "{}\n")
			use(r)
			a.wantProblem(r, 500, "read the request's body before")
			a.wantLog("outer layer")
			a.wantRuns(0)
		})
	}
}

func TestNoUploadStaysOnDisk(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	spill := func(r *http.Request) string {
		before, _ := os.ReadDir(dir)
		err := r.ParseMultipartForm(1024)
		if after, _ := os.ReadDir(dir); err != nil || len(after) == len(before) {
			t.Errorf("the upload did not go to disk: %v", err)
		}
		return "ann"
	}
	for _, status := range []int{201, 500, 0} {
		once, _ := New(newAPI(t, echo).locks, spill)
		func() {
			defer func() { _ = recover() }()
			once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				spill(r)
				if status == 0 {
					panic("boom")
				}
				w.WriteHeader(status)
			})).ServeHTTP(httptest.NewRecorder(), upload("", "big", strings.Repeat("x", 100_000)))
		}()
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Fatalf("status %d left %v", status, left)
		}
	}
}
