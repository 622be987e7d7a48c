package kubelock_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/dibs/dibs"
)

// redirected returns a config whose address sends every request on to the server.
func (s space) redirected(status int) *rest.Config {
	target := "http://" + s.Plain(s)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, target+req.URL.RequestURI(), status)
	}))
	s.Cleanup(front.Close)
	return &rest.Config{Host: front.URL, BearerToken: s.Token}
}

var proxyTests = map[string]func(space){
	"G1_ARedirectIsNoWrite": func(s space) {
		s.Must(s, http.MethodPost, s.Leases(""), "metadata: {name: idle}")
		for status, kind := range map[int]error{http.StatusMovedPermanently: dibs.ErrInvalid, http.StatusFound: dibs.ErrUnavailable, http.StatusSeeOther: dibs.ErrUnavailable} {
			s.wantErr(errOf(s.clientOn(s.redirected(status)).TryAcquire(s.Context(), "idle")), kind, "redirect")
		}
		s.acquire(s.clientOn(s.redirected(http.StatusPermanentRedirect)), "idle") // it keeps the method
		s.wantErr(errOf(s.client().TryAcquire(s.Context(), "idle")), dibs.ErrBusy, "")
	},

	"G1_ASuccessThatDoesNotShowTheWriteIsNoWrite": func(s space) {
		s.Must(s, http.MethodPost, s.Leases(""), "metadata: {name: idle}")
		readOnly := s.through(func(req *http.Request, send roundTrip) (*http.Response, error) {
			if req.Method == http.MethodPatch {
				req = req.Clone(req.Context())
				req.Method = http.MethodGet
			}
			return send(req)
		})
		s.wantErr(errOf(s.clientOn(readOnly).TryAcquire(s.Context(), "idle")), dibs.ErrUnavailable, "does not show")

		agreeable := s.through(func(*http.Request, roundTrip) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("{}"))}, nil
		})
		s.wantErr(errOf(s.clientOn(agreeable).Inspect(s.Context(), "idle")), dibs.ErrUnavailable, "is not the Lease")
	},
}
