package redislock_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// acquireTogether makes the requests all at once, so that they are batched.
func acquireTogether(t *testing.T, store driver.Driver, reqs []driver.Request) {
	var callers sync.WaitGroup
	for _, req := range reqs {
		callers.Go(func() {
			if reply, err := store.Acquire(t.Context(), req); !reply.Granted {
				t.Errorf("%s is not granted: %v", req.Name, err)
			}
		})
	}
	callers.Wait()
}

func requests(n int) (reqs []driver.Request) {
	for i := range n {
		reqs = append(reqs, request(strconv.Itoa(i)))
	}
	return reqs
}

func TestG11_BehindAProxyThatRoutesByFirstKeyEachLockHasOneServer(t *testing.T) {
	t.Parallel()
	servers := []*redisrig.Server{redisrig.Start(t), redisrig.Start(t), redisrig.Start(t)}
	url := "redis://" + redisrig.StartTwemproxy(t, servers...)
	_, err := dibs.Open(t.Context(), url)
	wantErr(t, err, dibs.ErrUnavailable, "twemproxy, which hangs up on HELLO, add protocol=2")

	url += "?protocol=2"
	store, rival, reqs := openDriver(t, url), openSession(t, url), requests(100)
	acquireTogether(t, store, reqs)
	for range 2 { // with the probe, and after it
		for i, renewal := range store.Renew(t.Context(), reqs) {
			if !renewal.Held {
				t.Fatalf("%s: %+v", reqs[i].Name, renewal)
			}
		}
	}
	for _, req := range reqs {
		wantErr(t, rival.try(req.Name), dibs.ErrBusy, "")
	}
	for _, server := range servers {
		if len(server.Must("KEYS", "lock:[0-9]*")) == 0 {
			t.Errorf("%s has no lock", server.Addr)
		}
	}

	waiting := rival.queue("0")
	_, err = store.Release(t.Context(), reqs[0])
	must(t, errors.Join(err, <-waiting, rival.Ping(t.Context())))

	for i := range 20 {
		runs := 0
		for range 2 {
			_, err := rival.Once(t.Context(), strconv.Itoa(i), time.Hour, func(context.Context) ([]byte, error) {
				runs++
				return nil, nil
			})
			must(t, err)
		}
		if runs != 1 {
			t.Fatalf("the work ran %d times", runs)
		}
	}

	wantFinding(t, url, "proxy", driver.Warning, "several servers")
	wantFinding(t, url, "scripts", driver.OK, "")
	wantFinding(t, url+"&prefix={app}:", "proxy", driver.OK, "")
	wantFinding(t, "redis://"+redisrig.StartTwemproxy(t, servers[0])+"?protocol=2", "proxy", driver.OK, "")
}

func TestOneServerIsFoundToBeOneAndABatchIsThenOneScript(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	store, reqs := openDriver(t, server.URL()), requests(50)
	acquireTogether(t, store, reqs)
	rig.Eventually(t, "renewals share a script", func() error {
		server.Must("CONFIG", "RESETSTAT")
		store.Renew(t.Context(), reqs)
		if stats := server.Must("INFO", "commandstats")[0]; !strings.Contains(stats, "cmdstat_evalsha:calls=1,") {
			return errors.New(stats)
		}
		return nil
	})
	if keys := server.Must("KEYS", "lock:\x1f*"); len(keys) != 2 {
		t.Fatalf("beside the counter and the mark there is %q", keys)
	}
}
