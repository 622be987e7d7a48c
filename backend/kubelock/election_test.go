package kubelock_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
)

func init() { klog.SetLogger(logr.Discard()) }

var (
	shortLease = leaderelection.LeaderElectionConfig{LeaseDuration: 6 * time.Second, RenewDeadline: 5 * time.Second, RetryPeriod: 200 * time.Millisecond}

	// usual is what Kubernetes' own components and controller-runtime use.
	usual = leaderelection.LeaderElectionConfig{LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second}
)

// candidate is one of client-go's.
type candidate struct {
	leads, stopped chan struct{}
	stop           context.CancelFunc
}

func (s space) leaseLock(name, identity string) *resourcelock.LeaseLock {
	return &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: s.Namespace.Name, Name: name}, Client: coordination.NewForConfigOrDie(s.configFor(s.AdminToken)),
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}
}

func (s space) stand(name, identity string, config leaderelection.LeaderElectionConfig) candidate {
	ctx, stop := context.WithCancel(context.Background())
	c := candidate{make(chan struct{}), make(chan struct{}), stop}
	config.Lock = s.leaseLock(name, identity)
	config.Callbacks = leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(c.leads) }, OnStoppedLeading: func() { close(c.stopped) }}
	go leaderelection.RunOrDie(ctx, config)
	s.Cleanup(func() {
		stop()
		<-c.stopped
	})
	return c
}

func (s space) wantNot(what string, happened <-chan struct{}, within time.Duration) {
	s.Helper()
	select {
	case <-happened:
		s.Fatal(what)
	case <-time.After(within):
	}
}

var electionTests = map[string]func(space){
	"G1_DibsKeepsClientGoOutInEveryMode": func(s space) {
		shortestLease := leaderelection.LeaderElectionConfig{LeaseDuration: time.Second, RenewDeadline: 900 * time.Millisecond, RetryPeriod: 300 * time.Millisecond}
		for name, mode := range map[string]dibs.Option{"alone": dibs.WithExclusive(), "shared": dibs.WithShared()} {
			lease := s.acquire(s.client(dibs.WithTTL(4*time.Second)), name, mode)
			rival := s.stand(name, "rival", shortestLease)
			s.wantNot("client-go leads beside dibs", rival.leads, 8*time.Second)
			s.must(lease.Release(s.Context()))
			s.await("client-go leads", rival.leads)
		}
	},

	"G6_ClientGoTakesAnUnrenewedLockOnlyAfterItsLease": func(s space) {
		lease := s.acquire(s.client(), "n", dibs.WithTTL(3*time.Second), dibs.WithoutRenewal())
		s.await("client-go leads", s.stand("n", "rival", shortLease).leads)
		if time.Now().Before(lease.ValidUntil()) {
			s.Fatal("client-go leads while the lease is valid")
		}
		s.wantErr(errOf(s.client().TryAcquire(s.Context(), "n")), dibs.ErrBusy, "")
	},

	"G1_ClientGoKeepsDibsOutUntilItStepsDown": func(s space) {
		config := shortLease
		config.ReleaseOnCancel = true
		leader, locks, granted := s.stand("n", "controller-0", config), s.client(), make(chan struct{})
		s.await("client-go leads", leader.leads)
		go func() { _ = locks.Do(s.Context(), "n", func(context.Context) error { close(granted); return nil }) }()
		s.wantNot("dibs holds beside client-go", granted, 2*shortLease.LeaseDuration)
		s.wantNot("the waiter cost client-go its lead", leader.stopped, time.Millisecond)
		status, err := locks.Inspect(s.Context(), "n")
		s.must(err)
		if len(status.Holders) != 1 || !status.Holders[0].Foreign || status.Holders[0].Label != "controller-0" || len(status.Waiters) != 1 {
			s.Fatalf("the status is %+v", status)
		}
		leader.stop()
		s.await("dibs holds", granted)
		rig.Eventually(s, "the Lease is as client-go left it", func() error {
			if text := s.Must(s, http.MethodGet, s.Leases("/n"), ""); strings.Contains(text, `"dibs":`) {
				return errors.New(text)
			}
			return nil
		})
	},

	"G1_AFormerLeaderThatClearsTheLeaseFreesNothing": func(s space) {
		holder := s.acquire(s.client(), "n", dibs.WithTTL(rig.Timeout))
		// This is how client-go 0.34 steps down: it reads the Lease afresh, and overwrites whoever holds it.
		lock := s.leaseLock("n", "controller-0")
		_, _, err := lock.Get(s.Context())
		s.must(err)
		s.must(lock.Update(s.Context(), resourcelock.LeaderElectionRecord{LeaseDurationSeconds: 1, RenewTime: metav1.Now(), AcquireTime: metav1.Now()}))
		s.wantErr(errOf(s.client().Acquire(s.Context(), "n", dibs.WithWait(time.Second))), dibs.ErrBusy, "")
		s.must(holder.Extend(s.Context()))
		if record, _, err := lock.Get(s.Context()); err != nil || !strings.Contains(record.HolderIdentity, "dibs:") {
			s.Fatalf("client-go reads %+v, %v", record, err)
		}
	},

	"G2_SingleAttemptsTakeOverFromACrashedClientGo": func(s space) {
		leader := s.stand("n", "controller-0", shortLease)
		s.await("client-go leads", leader.leads)
		leader.stop()
		s.await("client-go has stopped", leader.stopped)
		crashed := time.Now()
		rig.Eventually(s, "a new client gets the lock", func() error {
			time.Sleep(500 * time.Millisecond)
			return s.client().Do(s.Context(), "n", nothing, dibs.WithWait(0))
		})
		if after := time.Since(crashed); after < shortLease.LeaseDuration {
			s.Fatalf("the lock was taken over after %v", after)
		}
	},
}

func errOf[T any](_ T, err error) error { return err }

// BenchmarkStepDown measures the time from one leader's stepping down to the next one's start.
func BenchmarkStepDown(b *testing.B) {
	server := kuberig.Start(b)
	measure := func(name string, stand func(s space, identity string) candidate) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				s := newSpace(b, server)
				leader := stand(s, "first")
				s.await("the first leads", leader.leads)
				next := stand(s, "second")
				time.Sleep(time.Second + rand.N(usual.RetryPeriod))
				b.StartTimer()
				leader.stop()
				s.await("the second leads", next.leads)
				b.StopTimer()
				next.stop()
				b.StartTimer()
			}
		})
	}
	measure("dibs", func(s space, _ string) candidate {
		ctx, stop := context.WithCancel(context.Background())
		c, locks := candidate{leads: make(chan struct{}), stop: stop}, s.client()
		go func() {
			_ = locks.Lead(ctx, "n", func(ctx context.Context) error {
				close(c.leads)
				<-ctx.Done()
				return nil
			})
		}()
		return c
	})
	measure("client-go", func(s space, identity string) candidate { return s.stand("n", identity, usual) })
	releasing := usual
	releasing.ReleaseOnCancel = true
	measure("client-go-ReleaseOnCancel", func(s space, identity string) candidate { return s.stand("n", identity, releasing) })
}
