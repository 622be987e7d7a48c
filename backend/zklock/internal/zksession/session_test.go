package zksession

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/zkrig"
)

type deaf struct{}

func (deaf) Wake(string) {}
func (deaf) WakeAll()    {}

func TestG6_OnlyActivityThatTheLeaderMustHavePolledCounts(t *testing.T) {
	at := func(seconds int) time.Time { return time.Unix(int64(seconds), 0) }
	var log activityLog
	for _, a := range [][2]int{{5, 6}, {10, 11}, {16, 17}, {21, 35}, {45, 46}} {
		log = log.add(activity{at(a[0]), at(a[1])})
	}
	// The leader's messages stall from 21 to 35, and its polls with them.
	for write, want := range map[int]int{1: 0, 16: 0, 17: 5, 34: 5, 35: 10, 45: 10, 46: 21} {
		if got := log.reported(at(0), at(write), 40*time.Second); !got.Equal(at(want)) {
			t.Errorf("a write at %d vouches for %d, want %d", write, got.Unix(), want)
		}
	}
}

func TestG9_AContainerThatWasNeverUsedGoesAway(t *testing.T) {
	s := Open(Config{
		Servers: []string{zkrig.Start(t).Addr},
		Lookup:  net.DefaultResolver.LookupHost, Dial: new(net.Dialer).DialContext,
	}, time.Minute, deaf{})
	defer s.Close()
	if err := s.Do(t.Context(), func() error { return s.CreateContainer("/unused", zk.WorldACL(zk.PermAll)) }); err != nil {
		t.Fatal(err)
	}
	rig.Eventually(t, "it was made and removed", func() error {
		children, root, err := s.Children("/")
		if err == nil && (slices.Contains(children, "unused") || root.Pzxid == 0) {
			err = fmt.Errorf("the root has %q and %+v", children, root)
		}
		return err
	})
}

func TestHostNamesAreResolvedAgainOnReconnecting(t *testing.T) {
	server := zkrig.Start(t)
	old := rig.NewProxy(t, server.Addr)
	routes := map[string]string{"old:2181": old.Addr, "new:2181": server.Addr}
	var address atomic.Pointer[string]
	address.Store(new("old"))
	s := Open(Config{
		Servers: []string{"zookeeper.invalid:2181"},
		Lookup:  func(context.Context, string) ([]string, error) { return []string{*address.Load()}, nil },
		Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, routes[addr])
		},
	}, time.Minute, deaf{})
	defer s.Close()
	works := func() error { return s.Do(t.Context(), s.Barrier) }
	rig.Eventually(t, "the old address works", works)
	id := s.SessionID()

	address.Store(new("new"))
	old.BlackHole()
	old.DropConnections()
	rig.Eventually(t, "the new address works", works)
	if s.SessionID() != id {
		t.Fatal("the session did not move along")
	}
}

func TestAnotherKindOfServerIsNamedAsSuch(t *testing.T) {
	s := Open(Config{Servers: []string{"web.invalid:80"}, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			_, _ = server.Read(make([]byte, 1024))
			_, _ = io.WriteString(server, "HTTP/1.1 400 Bad Request\r\n\r\n")
		}()
		return client, nil
	}}, time.Minute, deaf{})
	defer s.Close()
	if err := s.Do(t.Context(), s.Barrier); !errors.Is(err, errNotZooKeeper) {
		t.Fatalf("got %v", err)
	}
}
