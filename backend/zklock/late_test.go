package zklock_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs/backend/zklock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/zkrig"
)

// holdingConn keeps back the request that contains marker, and breaks for the
// client while it stays open for the server.
type holdingConn struct {
	net.Conn
	marker string
	held   atomic.Pointer[[]byte]
}

func (c *holdingConn) Write(packet []byte) (int, error) {
	if bytes.Contains(packet, []byte(c.marker)) {
		c.held.Store(new(bytes.Clone(packet)))
	}
	if c.held.Load() != nil {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(packet)
}

func (c *holdingConn) Close() error {
	if c.held.Load() == nil {
		return c.Conn.Close()
	}
	return c.SetDeadline(time.Now())
}

// deliver returns once the server has answered the request, or has hung up.
func (c *holdingConn) deliver(t *testing.T) {
	defer c.Conn.Close()
	must(t, c.SetDeadline(time.Now().Add(rig.Timeout)))
	_, _ = c.Conn.Write(*c.held.Load())
	if _, err := c.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the server did not react")
	}
}

// wantLateCreationIgnored has a session move from one server to another, roll a
// claim back there, and only then lets the claim's first creation arrive.
func wantLateCreationIgnored(t *testing.T, from, to, root string) {
	req, observer := request("n", driver.Exclusive, 0), dialRaw(t, from)
	observer.put(root+"/n", nil, 0)
	observer.put(root+"/witness", nil, 0) // so that the client looks before it takes n for new
	var first atomic.Pointer[holdingConn]
	b := attach(t, zklock.New([]string{from}, root, zklock.WithDialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
		if old := first.Load(); old != nil && old.held.Load() != nil {
			return new(net.Dialer).DialContext(ctx, network, to)
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, from)
		if err != nil {
			return nil, err
		}
		first.Store(&holdingConn{Conn: conn, marker: req.ID})
		return first.Load(), nil
	})))
	witness := request("witness", driver.Exclusive, 0)
	b.ask(witness, true)
	b.ask(req, true)
	req.InDoubt = true
	b.release(req)

	first.Load().deliver(t)
	if nodes := observer.children(root + "/n"); len(nodes) != 0 {
		t.Fatalf("the late request made %q", nodes)
	}
	b.release(witness) // so the session lived all along
}

func TestG9_ACreationThatArrivesAfterItsRollbackMakesNothing(t *testing.T) {
	addr, root := setUp(t)
	wantLateCreationIgnored(t, addr, addr, root)
}

func testLateCreation(t *testing.T, e *zkrig.Ensemble, _ string) {
	leader, followers := e.Leader(), e.Followers()
	wantLateCreationIgnored(t, leader.Addr, followers[0].Addr, newRoot())
	wantLateCreationIgnored(t, followers[0].Addr, leader.Addr, newRoot())
	wantLateCreationIgnored(t, followers[0].Addr, followers[1].Addr, newRoot())
}

func TestG9_OnlyAClaimThatWasReleasedInDoubtIsKeptOut(t *testing.T) {
	addr, root := setUp(t)
	b, observer := attach(t, zklock.New([]string{addr}, root)), dialRaw(t, addr)
	req := request("n", driver.Exclusive, 0)
	b.ask(req, true)
	b.release(req)
	b.ask(req, true)
	doubted := req
	doubted.InDoubt = true
	b.release(doubted)
	b.ask(req, false)
	if nodes := observer.children(root + "/n"); len(nodes) != 0 {
		t.Fatalf("it made %q", nodes)
	}
}

func TestAnAcquireThatHasNotLeftIsDropped(t *testing.T) {
	addr, root := setUp(t)
	proxy := rig.NewProxy(t, addr)
	proxy.BlackHole()
	b := attach(t, zklock.New([]string{proxy.Addr}, root))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	wantErr(t, second(b.Acquire(ctx, request("unconnected", driver.Exclusive, 0))), driver.ErrNotSent)
	proxy.Heal()
	b.ask(request("n", driver.Exclusive, 0), true)
	wantErr(t, second(b.Acquire(ctx, request("connected", driver.Exclusive, 0))), driver.ErrNotSent)
	if locks := dialRaw(t, addr).children(root); len(locks) != 1 {
		t.Fatalf("the locks are %q", locks)
	}
}

func TestAnAcquireThatHasLeftIsWaitedFor(t *testing.T) {
	addr, root := setUp(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	req := request("n", driver.Exclusive, 0)
	b := attach(t, zklock.New([]string{addr}, root, tapped(func(packet []byte) {
		if bytes.Contains(packet, []byte(req.ID)) {
			cancel()
		}
	})))
	b.ask(request("warm-up", driver.Exclusive, 0), true)
	if reply, err := b.Acquire(ctx, req); !reply.Granted || ctx.Err() == nil {
		t.Fatalf("got %+v, %v", reply, err)
	}
}
