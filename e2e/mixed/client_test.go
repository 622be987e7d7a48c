package mixed

import (
	"errors"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/e2e/mixed/peer"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// client is a dibs.Client in a peer.
type client struct {
	version
	number int
}

func (v version) open(t *testing.T, url string) client {
	t.Helper()
	c := client{version: v}
	c.number = c.must(t, "Open", peer.Args{URL: url}).Client
	t.Cleanup(func() { c.must(t, "Close", peer.Args{}) })
	return c
}

func (c client) call(method string, args peer.Args) (result peer.Result, err error) {
	args.Client = c.number
	err = c.Call("Peer."+method, args, &result)
	return result, err
}

func (c client) must(t *testing.T, method string, args peer.Args) peer.Result {
	t.Helper()
	result, err := c.call(method, args)
	if err != nil {
		t.Fatalf("%s of %q by %s: %v", method, args.Name, c.name, err)
	}
	return result
}

// lease is a dibs.Lease in a peer, or the failure to get one.
type lease struct {
	client
	peer.Result
	err error
}

// start asks for a lock in the background. The lease ends with the test at the latest.
func (c client) start(t *testing.T, args peer.Args) <-chan lease {
	pending, done := make(chan lease, 1), make(chan lease, 1)
	go func() {
		result, err := c.call("Acquire", args)
		pending <- lease{c, result, err}
		done <- lease{c, result, err}
	}()
	t.Cleanup(func() {
		if l := <-done; l.err == nil {
			_ = l.release()
		}
	})
	return pending
}

func granted(t *testing.T, pending <-chan lease) lease {
	t.Helper()
	l := <-pending
	if l.err != nil {
		t.Fatalf("%s did not get the lock: %v", l.name, l.err)
	}
	return l
}

func (c client) acquire(t *testing.T, args peer.Args) lease {
	t.Helper()
	args.Wait = rig.Timeout
	return granted(t, c.start(t, args))
}

func (c client) wantBusy(t *testing.T, args peer.Args) {
	t.Helper()
	if l := <-c.start(t, args); !errors.Is(l.err, peer.ErrBusy) {
		t.Fatalf("%s asked for %+v and got %v, want it busy", c.name, args, l.err)
	}
}

func (c client) inspect(t *testing.T, name string) dibs.Status {
	t.Helper()
	return c.must(t, "Inspect", peer.Args{Name: name}).Statuses[0]
}

// wantListed checks that nothing else in the store, such as a recovery mark, passes for a lock.
func (c client) wantListed(t *testing.T, name string) {
	t.Helper()
	if all := c.must(t, "List", peer.Args{}).Statuses; len(all) != 1 || all[0].Name != name {
		t.Fatalf("%s lists %+v, want only %q", c.name, all, name)
	}
}

func (l lease) release() error {
	_, err := l.call("Release", peer.Args{Lease: l.Lease})
	return err
}

func (l lease) wantValid(t *testing.T) {
	t.Helper()
	l.must(t, "Extend", peer.Args{Lease: l.Lease})
}

func (l lease) wantAfter(t *testing.T, earlier lease) {
	t.Helper()
	if l.Token <= earlier.Token {
		t.Fatalf("%s got token %d after %s had %d", l.name, l.Token, earlier.name, earlier.Token)
	}
}
