package redlock_test

import (
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// A runner that left may have written to nodes that are out of view, so its promise
// cannot end with its lock: a late request can give an earlier runner the node again.
func TestOnce_APromiseOutlastsItsLockAndThenExpires(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.must(s.found().Close())
	name := driver.OnceName("k")
	d, listener := s.driver(s.addrs()...)
	acquire := func() driver.Request {
		req := listener.request(name)
		_, err := d.Acquire(ctx, req)
		s.must(err)
		s.awaitOn(name, 0, 1, 2)
		return req
	}
	earlier := acquire()
	lock := s.admins[0].Get(ctx, s.prefix+name).Val()
	for _, server := range s.servers {
		server.Must("DEL", s.prefix+name)
	}

	later := acquire()
	for _, server := range s.servers {
		server.Must("SET", s.companion("result", name), "not a result") // fails the run between its two rounds
	}
	if _, err := d.Record(ctx, later, []byte("\x01later"), time.Hour); err == nil {
		t.Fatal("the later runner was not cut short")
	}
	promise := s.companion("promise", name)
	for _, admin := range s.admins {
		s.until("the node has promised", func() bool { return admin.Exists(ctx, promise).Val() == 1 })
		s.must(admin.Del(ctx, s.companion("result", name)).Err())
	}
	_, err := d.Release(ctx, later)
	s.must(err)
	s.awaitOn(name)

	for _, admin := range s.admins {
		if left := admin.PTTL(ctx, promise).Val(); left <= 0 || left > 15*time.Minute {
			t.Fatalf("the promise lasts for %v", left)
		}
		s.must(admin.Set(ctx, s.prefix+name, lock, time.Hour).Err())
	}
	if recorded, err := d.Record(ctx, earlier, []byte("\x01earlier"), time.Hour); recorded || err != nil {
		t.Fatalf("the earlier runner got %v, %v", recorded, err)
	}
}
