package redislock_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// hearer is a client that never polls.
type hearer struct {
	driver.NopListener
	handOffs chan driver.HandOff
}

func (h hearer) Granted(handOff driver.HandOff) { h.handOffs <- handOff }

func TestASubscriptionThatFellSilentIsReplaced(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	proxy := rig.NewProxy(t, server.Addr)
	lease := openSession(t, server.URL()).hold("n", lasting)
	client := hearer{driver.NopListener(driver.NewClientID()), make(chan driver.HandOff, 1)}
	store, err := driver.Attach(redislock.New(connect(t, proxy.Addr)), client)
	must(t, err)
	defer store.Close()
	req := driver.Request{Name: "n", ID: driver.NewID(client.ID()), Mode: driver.Exclusive, TTL: time.Hour, Wait: true}
	awaitSubscribed := func(times string) {
		rig.Eventually(t, "the waiter has subscribed", func() error {
			if _, err := store.Acquire(t.Context(), req); err != nil {
				return err
			}
			if stats := server.Must("INFO", "commandstats")[0]; !strings.Contains(stats, "cmdstat_subscribe:calls="+times) {
				return errors.New(stats)
			}
			return nil
		})
	}
	awaitSubscribed("1")
	proxy.SilenceConnections()
	awaitSubscribed("2")
	must(t, lease.Release(t.Context()))
	select {
	case handOff := <-client.handOffs:
		if handOff.ID != req.ID {
			t.Fatalf("%s was handed the lock, want %s", handOff.ID, req.ID)
		}
	case <-time.After(rig.Timeout):
		t.Fatal("no message came")
	}
}
