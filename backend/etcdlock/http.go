package etcdlock

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
)

const maxHTTPBody = 8 << 20

// httpClient reads what a member serves over HTTP on its client port, and not over gRPC:
// its time, its command line and its metrics.
type httpClient struct {
	client *http.Client
	scheme string // for an endpoint that has none
}

func newHTTPClient(secure *tls.Config) httpClient {
	p := httpClient{scheme: "http://", client: &http.Client{
		Transport:     &http.Transport{TLSClientConfig: secure.Clone(), DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if secure != nil {
		p.scheme = "https://"
	}
	return p
}

func (p httpClient) get(ctx context.Context, endpoint, path string) (body []byte, _ http.Header, _ error) {
	if !strings.Contains(endpoint, "://") {
		endpoint = p.scheme + strings.Replace(endpoint, "%", "%25", 1) // an IPv6 zone
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(endpoint, "/")+path, nil)
	if err != nil {
		return nil, nil, err
	}
	response, err := p.client.Do(request)
	if err != nil {
		p.client.CloseIdleConnections() // or net/http goes on connecting, to a frozen member for ever (G9)
		return nil, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, nil, fmt.Errorf("%s answers %s", request.URL.Redacted(), response.Status)
	}
	body, err = io.ReadAll(io.LimitReader(response.Body, maxHTTPBody))
	return body, response.Header, err
}
