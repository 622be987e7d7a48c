package dibs_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// dice is a seeded source that goroutines can share.
type dice struct {
	mu     sync.Mutex
	source *rand.Rand
}

func newDice(seed, stream uint64) *dice { return &dice{source: rand.New(rand.NewPCG(seed, stream))} }

func (d *dice) below(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.source.IntN(n)
}

func (d *dice) oneIn(n int) bool { return d.below(n) == 0 }

// upTo returns whole milliseconds, and mostly few, so that events often coincide.
func (d *dice) upTo(most time.Duration) time.Duration {
	return time.Duration(d.below(int(most.Milliseconds()>>d.below(8))+1)) * time.Millisecond
}

// faultyLink mistreats a client's calls to the real store at random, and checks that
// the client keeps its side of the driver contract.
type faultyLink struct {
	driver.Driver
	driver.Listener
	*dice
	t         *testing.T
	latency   time.Duration
	faultsEnd time.Time

	mu       sync.Mutex
	downTill time.Time
	calls    int
	closed   bool
	claims   map[string]*claimRecord
}

type claimRecord struct{ inCall, stored, unanswered, released bool }

// carry makes a call, or loses it or its reply.
func (l *faultyLink) carry(call func()) error {
	now := time.Now()
	faulty := now.Before(l.faultsEnd)
	l.mu.Lock()
	l.calls++
	if l.closed {
		l.t.Error("a call was made after Close")
	}
	if faulty && l.oneIn(40) {
		l.downTill = now.Add(l.upTo(4 * time.Second))
	}
	down := now.Before(l.downTill)
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.calls--
	}()

	time.Sleep(l.upTo(l.latency))
	if !down || l.oneIn(3) {
		call()
	}
	if down || faulty && l.oneIn(15) {
		time.Sleep(l.upTo(driver.CallTimeout))
		return errDown
	}
	time.Sleep(l.upTo(l.latency))
	if faulty && l.oneIn(20) {
		time.Sleep(l.upTo(time.Second))
	}
	return nil
}

// note changes the record of a claim.
func (l *faultyLink) note(id string, change func(*claimRecord)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.claims[id] == nil {
		l.claims[id] = &claimRecord{}
	}
	change(l.claims[id])
}

func (l *faultyLink) Acquire(ctx context.Context, req driver.Request) (reply driver.Reply, err error) {
	l.note(req.ID, func(c *claimRecord) {
		if c.inCall || c.released {
			l.t.Errorf("G9: an Acquire for a claim that is %+v", *c)
		}
		c.inCall = true
	})
	defer l.note(req.ID, func(c *claimRecord) { c.inCall = false })
	time.Sleep(l.upTo(l.latency))
	if ctx.Err() != nil {
		return reply, driver.ErrNotSent
	}
	ctx = context.WithoutCancel(ctx)
	if err = l.carry(func() { reply, _ = l.Driver.Acquire(ctx, req) }); err != nil {
		reply = driver.Reply{}
		time.AfterFunc(l.upTo(time.Second), func() { _, _ = l.Driver.Acquire(ctx, req) }) // a proxy held it back
	}
	l.note(req.ID, func(c *claimRecord) {
		c.unanswered = c.unanswered || err != nil
		c.stored = c.stored || c.unanswered || reply.Granted || req.Wait
	})
	return reply, err
}

func (l *faultyLink) Release(ctx context.Context, req driver.Request) (missing bool, err error) {
	l.note(req.ID, func(c *claimRecord) {
		if c.inCall || !c.stored || req.InDoubt != c.unanswered {
			l.t.Errorf("G9: a Release with InDoubt %t for a claim that is %+v", req.InDoubt, *c)
		}
		c.inCall, c.released = true, true
	})
	defer l.note(req.ID, func(c *claimRecord) { c.inCall = false })
	err = l.carry(func() { missing, _ = l.Driver.Release(ctx, req) })
	return missing, err
}

func (l *faultyLink) Renew(ctx context.Context, reqs []driver.Request) (renewals []driver.Renewal) {
	if err := l.carry(func() { renewals = l.Driver.Renew(ctx, reqs) }); err != nil {
		renewals = nil
		for range reqs {
			renewals = append(renewals, driver.Renewal{Err: err})
		}
	}
	return renewals
}

func (l *faultyLink) Record(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (recorded bool, err error) {
	err = l.carry(func() { recorded, _ = l.Driver.Record(ctx, req, value, keep) })
	return recorded, err
}

func (l *faultyLink) Recall(ctx context.Context, name string) (record driver.Record, err error) {
	err = l.carry(func() { record, _ = l.Driver.Recall(context.WithoutCancel(ctx), name) })
	return record, err
}

func (l *faultyLink) Close() error {
	l.mu.Lock()
	l.closed = true
	if l.calls > 0 {
		l.t.Errorf("the store was closed under %d calls", l.calls)
	}
	l.mu.Unlock()
	return l.Driver.Close()
}

// Granted loses, delays and repeats the signal.
func (l *faultyLink) Granted(handOff driver.HandOff) {
	for range (l.below(8) + 4) / 5 {
		time.AfterFunc(l.upTo(500*time.Millisecond), func() { l.Listener.Granted(handOff) })
	}
	if l.oneIn(10) {
		l.WakeAll()
	}
}

// unreleased counts the claims that may have been stored, and never met a Release.
func (l *faultyLink) unreleased() (count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.claims {
		if c.stored && !c.released {
			count++
		}
	}
	return count
}
