package redlock_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redlock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// enqueue starts a client that waits for the lock "n", and returns once every node has its place.
func (s *set) enqueue(served chan<- string, label string, opts ...dibs.Option) {
	s.Helper()
	locks := s.client()
	go func() {
		err := locks.Do(ctx, "n", func(context.Context) error {
			served <- label
			return nil
		}, append(opts, dibs.WithLabel(label))...)
		if err != nil {
			served <- err.Error()
		}
	}()
	for _, admin := range s.admins {
		s.until(label+" waits", func() bool {
			keys := admin.Keys(ctx, s.prefix+"*claims:n").Val()
			return len(keys) == 1 && strings.Contains(fmt.Sprint(admin.HVals(ctx, keys[0]).Val()), `"`+label+`"`)
		})
	}
}

func TestG8_AWriterIsNotStarvedByReadersAndWaitersKeepTheirOrder(t *testing.T) {
	t.Parallel()
	s := startSet(t, 5)
	locks := s.found()
	reader := s.acquire(locks, "n", dibs.WithShared())
	served := make(chan string, 10)
	order := []string{"writer", "late reader", "second writer"}
	s.enqueue(served, order[0])
	s.wantErr(s.try(locks, "n", dibs.WithShared()), dibs.ErrBusy)
	s.enqueue(served, order[1], dibs.WithShared())
	s.enqueue(served, order[2])
	s.until("Inspect shows them in order", func() bool {
		status, err := locks.Inspect(ctx, "n")
		return err == nil && slices.EqualFunc(status.Waiters, order, func(c dibs.Claim, label string) bool { return c.Label == label })
	})
	s.must(reader.Release(ctx))
	if got := []string{<-served, <-served, <-served}; !slices.Equal(got, order) {
		t.Fatalf("they were served as %q", got)
	}
}

// wakeUps is a client that notes its signals, and makes no call of its own.
type wakeUps struct {
	driver.NopListener
	woken chan string
}

func (w wakeUps) Wake(id string) {
	select {
	case w.woken <- id:
	default:
	}
}

// driver reaches the nodes at addrs, without a client in front of it.
func (s *set) driver(addrs ...string) (driver.Driver, wakeUps) {
	var nodes []redis.UniversalClient
	for _, addr := range addrs {
		nodes = append(nodes, connect(s.T, addr))
	}
	listener := wakeUps{driver.NopListener(driver.NewClientID()), make(chan string, 100)}
	d, err := driver.Attach(redlock.New(nodes, redlock.WithPrefix(s.prefix)), listener)
	s.must(err)
	s.Cleanup(func() { _ = d.Close() })
	return d, listener
}

func (w wakeUps) request(name string) driver.Request {
	return driver.Request{Name: name, ID: driver.NewID(w.ID()), Mode: driver.Exclusive, TTL: time.Hour, Owner: driver.Owner{Host: "h", PID: 1}, Wait: true}
}

func TestAReleaseWakesTheNextWaiterByMessage(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	lease := s.acquire(s.found(), "n", dibs.WithTTL(time.Hour))
	s.awaitOn("n", 0, 1, 2)
	d, listener := s.driver(s.addrs()...)
	req := listener.request("n")
	s.until("the waiter has no need to poll", func() bool {
		reply, err := d.Acquire(ctx, req)
		return err == nil && !reply.Granted && reply.RetryIn > time.Second
	})
	s.must(lease.Release(ctx))
	select {
	case id := <-listener.woken:
		if id != req.ID {
			t.Fatalf("%s was woken, want %s", id, req.ID)
		}
	case <-time.After(rig.Timeout):
		t.Fatal("no message came")
	}
}

func TestASplitVoteIsGivenBackAndTriedAgainAfterARandomPause(t *testing.T) {
	t.Parallel()
	s := startSet(t, 5)
	s.found()
	for node, rival := range map[int]string{0: "a", 1: "b"} {
		s.must(s.admins[node].Set(ctx, "lock:n", "dibs1 "+strings.Repeat(rival, 32)+` 1 1 exclusive 0 {"host":"h","pid":1}`, time.Hour).Err())
	}
	d, listener := s.driver(append(s.addrs()[:4], rig.Addr(rig.FreePort(t)))...)
	pauses := map[time.Duration]bool{}
	for range 5 {
		req := listener.request("n")
		reply, err := d.Acquire(ctx, req)
		if err != nil || reply.Granted || reply.RetryIn <= 0 || reply.RetryIn > 10*time.Millisecond {
			t.Fatalf("got %+v, %v", reply, err)
		}
		pauses[reply.RetryIn] = true
		s.awaitOn("n", 0, 1)
		_, err = d.Release(ctx, req)
		s.must(err)
	}
	if len(pauses) == 1 {
		t.Fatalf("every pause is %v", pauses)
	}
}
