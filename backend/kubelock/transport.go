package kubelock

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/dibs/dibs/internal/driver"
)

const (
	// idleConnections covers a round of renewals. With client-go's 25, each round would
	// spend more on TLS handshakes than on its writes.
	idleConnections = 80

	maxRedirects = 10
)

func newHTTPClient(config *rest.Config) (*http.Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = cmp.Or(config.UserAgent, "dibs")
	// Under HTTP/2 all calls share a connection, and a repeated renewal would hang with the first.
	config.NextProtos = []string{"http/1.1"}
	if config.Transport == nil {
		config.WrapTransport = transport.Wrappers(keepConnections, config.WrapTransport)
	}
	sender, err := rest.TransportFor(config)
	if err != nil {
		return nil, driver.Invalidf("the Kubernetes config is unusable: %w", err)
	}
	return &http.Client{Transport: sender, CheckRedirect: checkRedirect}, nil
}

func keepConnections(sender http.RoundTripper) http.RoundTripper {
	switch t := sender.(type) {
	case *http.Transport:
		t.MaxIdleConnsPerHost = idleConnections
	case utilnet.RoundTripperWrapper:
		keepConnections(t.WrappedRoundTripper())
	}
	return sender
}

// checkRedirect keeps net/http from repeating a write as a GET, whose success would count.
func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) >= maxRedirects {
		return errors.New("there are too many redirects")
	}
	if next.Method == via[0].Method {
		return nil
	}
	err := fmt.Errorf("the server's address answers a write with a redirect (%d) to %s://%s", next.Response.StatusCode, next.URL.Scheme, next.URL.Host)
	if next.Response.StatusCode == http.StatusMovedPermanently {
		return driver.Invalidf("%w: put that address in the kubeconfig", err)
	}
	return err
}
