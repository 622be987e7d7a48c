package kubelock

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// plugin is a kubeconfig's exec plugin. client-go runs it inside a request, whatever that
// request's deadline, and keeps its credentials for the whole process. Having it do so
// beforehand keeps the plugin's time out of the store's.
type plugin struct {
	command string
	config  *transport.Config
	running *semaphore.Weighted // of one, so that a plugin that hangs keeps one goroutine, not one for each call
}

// newPlugin returns nil if the config uses none.
func newPlugin(config *rest.Config) (*plugin, error) {
	if config.ExecProvider == nil {
		return nil, nil
	}
	config = rest.CopyConfig(config)
	config.WrapTransport = nil
	own, err := config.TransportConfig()
	if err != nil {
		return nil, driver.Invalidf("the Kubernetes config is unusable: %w", err)
	}
	if own.WrapTransport == nil { // other credentials take precedence over the plugin
		return nil, nil
	}
	return &plugin{command: config.ExecProvider.Command, config: own, running: semaphore.NewWeighted(1)}, nil
}

// nopTransport answers a request without sending it.
type nopTransport struct{}

func (nopTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

// run has client-go run the plugin, unless its last credentials are still valid.
func (p *plugin) run(ctx context.Context) (token string, _ error) {
	if p.running.Acquire(ctx, 1) != nil {
		return "", p.unfinished(ctx)
	}
	token, err := background.Abandonable(ctx, func() (string, error) {
		defer p.running.Release(1)
		req := &http.Request{Header: http.Header{}}
		response, err := p.config.WrapTransport(nopTransport{}).RoundTrip(req)
		if err != nil {
			return "", err
		}
		return strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer "), response.Body.Close()
	})
	if err != nil && errors.Is(err, ctx.Err()) {
		return "", p.unfinished(ctx)
	}
	return token, err
}

func (p *plugin) unfinished(ctx context.Context) error {
	return fmt.Errorf("the exec plugin %q has not finished: %w", p.command, ctx.Err())
}

// credentials are what a plugin gave, on their way to a process that has no terminal.
type credentials struct {
	Token     string
	Cert, Key []byte // PEM
}

func (p *plugin) export(ctx context.Context) (string, error) {
	token, err := p.run(ctx)
	if err != nil {
		return "", err
	}
	c := credentials{Token: token}
	cert, err := p.config.TLS.GetCertHolder.GetCert()
	if err != nil {
		return "", err
	}
	if cert != nil {
		for _, der := range cert.Certificate {
			c.Cert = append(c.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
		}
		der, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
		if err != nil {
			return "", err
		}
		c.Key = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	}
	text, err := json.Marshal(c)
	return string(text), err
}

// importCredentials has requests use what export returned, until the server no longer takes it.
func (a *api) importCredentials(config *rest.Config, exported string) error {
	var c credentials
	if err := json.Unmarshal([]byte(exported), &c); err != nil {
		return err
	}
	config = rest.CopyConfig(config)
	config.ExecProvider, config.BearerToken, config.CertData, config.KeyData = nil, c.Token, c.Cert, c.Key
	client, err := newHTTPClient(config)
	a.imported.Store(client)
	return err
}

// logIn returns a client that has its credentials.
func (a *api) logIn(ctx context.Context) (_ *http.Client, err error) {
	if imported := a.imported.Load(); imported != nil {
		return imported, nil
	}
	if a.plugin != nil {
		_, err = a.plugin.run(ctx)
	}
	return a.http, err
}
