package kubelock_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/kubelock"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
)

// space is a namespace with the Role that ships.
type space struct {
	testing.TB
	kuberig.Namespace
}

func newSpace(t testing.TB, server *kuberig.Server) space {
	return space{t, server.Namespace(t, kuberig.Manifest(t, "role.yaml"))}
}

func (s space) configFor(token string) *rest.Config {
	return &rest.Config{Host: "https://" + s.Addr, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAFile: s.CAFile}}
}

func (s space) client(opts ...dibs.ClientOption) *dibs.Client {
	return s.clientOn(s.configFor(s.Token), opts...)
}

func (s space) clientOn(config *rest.Config, opts ...dibs.ClientOption) *dibs.Client {
	locks := dibs.New(kubelock.New(config, s.Namespace.Name), opts...)
	s.Cleanup(func() { _ = locks.Close() })
	return locks
}

type roundTrip func(*http.Request) (*http.Response, error)

func (f roundTrip) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// through returns a config whose requests go through something, as through a proxy.
func (s space) through(proxy func(req *http.Request, send roundTrip) (*http.Response, error)) *rest.Config {
	config := s.configFor(s.Token)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTrip(func(req *http.Request) (*http.Response, error) { return proxy(req, next.RoundTrip) })
	})
	return config
}

// withRole returns another namespace, with an edit of the Role that ships.
func (s space) withRole(oldNew ...string) space {
	return space{s.TB, s.Server.Namespace(s, strings.NewReplacer(oldNew...).Replace(kuberig.Manifest(s, "role.yaml")))}
}

func (s space) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s space) wantErr(err, kind error, saying string) {
	s.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), saying) || strings.Contains(err.Error(), s.Token) {
		s.Fatalf("got %v, want %v with %q", err, kind, saying)
	}
}

func (s space) acquire(locks *dibs.Client, name string, opts ...dibs.Option) *dibs.Lease {
	s.Helper()
	lease, err := locks.Acquire(s.Context(), name, append(opts, dibs.WithWait(rig.Timeout))...)
	s.must(err)
	s.Cleanup(func() { _ = lease.Release(context.Background()) })
	return lease
}

func (s space) await(what string, done <-chan struct{}) {
	s.Helper()
	select {
	case <-done:
	case <-time.After(rig.Timeout):
		s.Fatalf("gave up waiting until %s", what)
	}
}

func nothing(context.Context) error { return nil }

// eventuallyFree makes single attempts until one succeeds.
func (s space) eventuallyFree(locks *dibs.Client, name string) {
	s.Helper()
	rig.Eventually(s, "the lock is free", func() error {
		time.Sleep(200 * time.Millisecond)
		return locks.Do(s.Context(), name, nothing, dibs.WithWait(0))
	})
}
