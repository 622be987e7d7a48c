package kubelock_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/kubelock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
)

func TestOnOneServer(t *testing.T) {
	server := kuberig.Start(t)
	t.Run("URLs", func(t *testing.T) { testURLs(t, newSpace(t, server)) })
	t.Run("Together", func(t *testing.T) {
		tests := map[string]func(space){}
		for _, group := range []map[string]func(space){leaseTests, electionTests, proxyTests, clockTests, loadTests, accessTests, pluginTests, manifestTests} {
			maps.Copy(tests, group)
		}
		for name, test := range tests {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(newSpace(t, server))
			})
		}
	})
	t.Run("G5_HoldersAndWaitersRideOutARestart", func(t *testing.T) { testRestart(newSpace(t, server)) })
}

var leaseTests = map[string]func(space){
	"ANameThatKubernetesTakesIsThatLease": func(s space) {
		locks := s.client()
		for _, name := range []string{"nightly.eu-1", "Nightly", "stock:42", "dibs--floor"} {
			s.acquire(locks, name)
		}
		host, _ := os.Hostname()
		if text := s.Must(s, http.MethodGet, s.Leases("/nightly.eu-1"), ""); !strings.Contains(text, fmt.Sprintf(`"holderIdentity":"%s:%d `, host, os.Getpid())) {
			s.Fatalf("the Lease does not show its holder: %s", text)
		}
		if hashed := slices.DeleteFunc(s.LeaseNames(s), func(name string) bool { return !strings.HasPrefix(name, "dibs--lock-") }); len(hashed) != 3 {
			s.Fatalf("the other names are %q", hashed)
		}
	},

	"G6_ALeaseThatIsDeletedIsLostAndStaysSo": func(s space) {
		lease := s.acquire(s.client(), "n", dibs.WithTTL(6*time.Second))
		s.Must(s, http.MethodDelete, s.Leases("/n"), "")
		s.await("the holder hears", lease.Context().Done())
		s.wantErr(context.Cause(lease.Context()), dibs.ErrLost, "deleted")
		s.must(s.client().Do(s.Context(), "n", nothing, dibs.WithWait(0)))
	},

	"G7_TokensRiseWhenALeaseIsDeleted": func(s space) {
		var last int64
		for range 12 {
			locks := s.client()
			for range 3 {
				lease := s.acquire(locks, "n")
				if lease.Token() <= last {
					s.Fatalf("token %d came after %d", lease.Token(), last)
				}
				last = lease.Token()
				s.must(lease.Release(s.Context()))
			}
			_, _ = s.Call(http.MethodDelete, s.Leases("/n"), "") // it may have been cleaned away
		}
	},

	"WhatOthersPutOnALeaseIsKept": func(s space) {
		s.Must(s, http.MethodPost, s.Leases(""), "metadata: {name: theirs, labels: {team: shop}, annotations: {note: keep}}")
		s.Must(s, http.MethodPost, s.Leases(""), "{metadata: {name: unrelated}, spec: {holderIdentity: node}}")
		locks := s.client()
		s.must(locks.Do(s.Context(), "theirs", nothing))
		s.must(locks.Close())
		if text := s.Must(s, http.MethodGet, s.Leases("/theirs"), ""); !strings.Contains(text, `"team":"shop"`) || !strings.Contains(text, `"note":"keep"`) {
			s.Errorf("the Lease is now %s", text)
		}
		if text := s.Must(s, http.MethodGet, s.Leases("/unrelated"), ""); strings.Contains(text, "dibs") {
			s.Errorf("a Lease that nobody asked for is now %s", text)
		}
	},

	"Format1IsRead": func(s space) {
		sample, err := os.ReadFile("testdata/format1.yaml")
		s.must(err)
		s.Apply(s, string(sample))
		locks := s.client()
		status, err := locks.Inspect(s.Context(), "deploy")
		s.must(err)
		if len(status.Holders) != 1 || status.Holders[0].Label != "deploy.sh" || status.Holders[0].Token != 64*1798372800000000 || len(status.Waiters) != 1 {
			s.Errorf("the lock reads as %+v", status)
		}
		if result, _, err := locks.Recall(s.Context(), "charge:7"); string(result.Value) != "paid" {
			s.Errorf("the record reads as %+v, %v", result, err)
		}
		if token := s.acquire(locks, "new").Token(); token <= 64*9000000000000000 {
			s.Errorf("token %d is not above the floor", token)
		}
	},
}

func (s space) wantFinding(verdict driver.Verdict, saying string) {
	s.Helper()
	s.wantFindingOn(s.configFor(s.Token), verdict, saying)
}

func (s space) wantFindingOn(config *rest.Config, verdict driver.Verdict, saying string) {
	s.Helper()
	store, err := driver.Attach(kubelock.New(config, s.Namespace.Name), driver.NopListener(""))
	s.must(err)
	defer store.Close()
	findings := store.Diagnose(s.Context())
	if !slices.ContainsFunc(findings, func(f driver.Finding) bool { return f.Verdict == verdict && strings.Contains(f.Detail, saying) }) {
		s.Errorf("want %s with %q, got %+v", verdict, saying, findings)
	}
}

func testURLs(t *testing.T, s space) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("KUBECONFIG", s.Kubeconfig(t, s.Addr))
	s.acquire(s.client(), "n")
	try := func(url string) error {
		locks, err := dibs.Open(t.Context(), url)
		if err != nil {
			return err
		}
		defer locks.Close()
		return locks.Do(t.Context(), "n", nothing, dibs.WithWait(0))
	}
	for _, url := range []string{"k8s://", "k8s:///", "k8s:///" + s.Namespace.Name + "/", "kubernetes://?context=test"} {
		s.wantErr(try(url), dibs.ErrBusy, "")
	}
	for url, saying := range map[string]string{
		"k8s://default": "three slashes", "k8s:///Shop": "lower-case", "k8s:///a/b": "lower-case", "k8s://?context=prod": `"prod"`, "k8s://?namespace=a": "namespace",
	} {
		s.wantErr(try(url), dibs.ErrInvalid, saying)
	}
	s.wantErr(try("k8s:///default"), dibs.ErrUnavailable, `permission to get leases.coordination.k8s.io in the namespace "default"`)

	other := s.Namespace
	other.Token = s.AdminToken
	t.Setenv("KUBECONFIG", other.Kubeconfig(t, s.Addr))
	s.wantErr(try("k8s:///typo"), dibs.ErrInvalid, `"typo" does not exist`)
	s.wantErr(errOf(dibs.Open(t.Context(), "k8s:///typo")), dibs.ErrInvalid, `"typo" does not exist`)
	t.Setenv("KUBECONFIG", s.KubeconfigWithPlugin(t, slowPlugin+s.PrintToken()))
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	s.wantErr(errOf(dibs.Open(brief, "k8s://")), dibs.ErrUnavailable, `the exec plugin "sh" has not finished`)
	s.wantErr(try("k8s://"), dibs.ErrBusy, "")
	expired := driver.OpenOptions{Credentials: `{"Token":"expired"}`}
	locks, err := driver.Open(t.Context(), "k8s://", driver.NopListener(""), expired)
	s.must(err)
	s.must(locks.Close())
	other.Token = s.Token + "x"
	t.Setenv("KUBECONFIG", other.Kubeconfig(t, s.Addr))
	s.wantErr(try("k8s://"), dibs.ErrUnavailable, "credentials")
	other.Server = &kuberig.Server{}
	t.Setenv("KUBECONFIG", other.Kubeconfig(t, s.Addr))
	s.wantErr(try("k8s://"), dibs.ErrUnavailable, "certificate-authority")
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	s.wantErr(try("k8s://"), dibs.ErrInvalid, "no kubeconfig")
}

func testRestart(s space) {
	long := dibs.WithTTL(2 * rig.Timeout)
	holder, waiter, granted := s.acquire(s.client(long), "n"), s.client(long), make(chan struct{})
	go func() { _ = waiter.Do(s.Context(), "n", func(context.Context) error { close(granted); return nil }) }()
	rig.Eventually(s, "the waiter is in line", func() error {
		if status, err := waiter.Inspect(s.Context(), "n"); len(status.Waiters) == 0 {
			return errors.Join(errors.New("nobody waits"), err)
		}
		return nil
	})
	s.wantNot("the lock is held twice", granted, time.Second)
	s.Restart()
	rig.Eventually(s, "the lease is renewed", func() error { return holder.Extend(s.Context()) })
	s.wantNot("the lock is held twice", granted, time.Second)
	s.must(holder.Release(s.Context()))
	s.await("the waiter holds", granted)
}

func TestG10_ThrottlingCostsNoLease(t *testing.T) {
	s := newSpace(t, kuberig.Start(t, "--enable-priority-and-fairness=false", "--max-requests-inflight=2", "--max-mutating-requests-inflight=1"))
	var throttled atomic.Int64
	config := s.through(func(req *http.Request, send roundTrip) (*http.Response, error) {
		response, err := send(req)
		if err == nil && response.StatusCode == http.StatusTooManyRequests {
			throttled.Add(1)
		}
		return response, err
	})
	config.QPS, config.Burst = 0.1, 1
	locks := s.clientOn(config, dibs.WithTTL(6*time.Second))
	var leases []*dibs.Lease
	for i := range 10 {
		leases = append(leases, s.acquire(locks, "held"+strconv.Itoa(i)))
	}
	var flood sync.WaitGroup
	var served atomic.Int64
	for i := range 30 {
		flood.Go(func() {
			for end := time.Now().Add(8 * time.Second); time.Now().Before(end); {
				if locks.Do(t.Context(), "flood"+strconv.Itoa(i), nothing) == nil {
					served.Add(1)
				}
			}
		})
	}
	flood.Wait()
	if throttled.Load() == 0 || served.Load() == 0 {
		t.Fatalf("%d requests were throttled, and %d locks taken", throttled.Load(), served.Load())
	}
	for _, lease := range leases {
		s.must(context.Cause(lease.Context()))
	}
}
