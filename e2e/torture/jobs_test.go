//go:build unix

package torture

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/e2e/internal/history"
	"github.com/dibs/dibs/guard/redisguard"
)

// The names that every worker fights for. The slow ones are nearly always held,
// so every fault meets a lease. Each exclusive one guards a counter of its name.
const (
	hot       = "hot"
	hotMixed  = "hot {mixed}"
	slow      = "slow"
	slowMixed = "slow/mixed"
)

var contended = []string{hot, hotMixed, slow, slowMixed}

type job func(*worker, context.Context) error

// jobs has one entry for each goroutine of a worker, which repeats it.
func (b workerConfig) jobs() []job {
	jobs := append([]job{
		(*worker).slowExclusive, (*worker).slowMixed,
		(*worker).hotExclusive, (*worker).hotExclusive,
		(*worker).hotMixed, (*worker).hotMixed,
		(*worker).once, (*worker).oncePer, (*worker).ticket, (*worker).anyOfPool,
	}, slices.Repeat([]job{(*worker).spread}, b.Spread)...)
	if b.Store.Forgets {
		for turn := range lastingLocks {
			jobs = append(jobs, func(w *worker, ctx context.Context) error { return w.lasting(ctx, turn) })
		}
	}
	return jobs
}

// want is what a job asks for.
type want struct {
	name  string
	mode  dibs.Mode
	limit int

	unrenewed bool

	counts bool          // it increments the name's counter
	work   time.Duration // between reading that and writing it
}

func (w *worker) slowExclusive(ctx context.Context) error {
	return w.take(ctx, want{name: slow, mode: dibs.Exclusive, counts: true, work: w.slowWork()})
}

func (w *worker) slowMixed(ctx context.Context) error {
	return w.take(ctx, w.inAnyMode(slowMixed, w.slowWork()))
}

func (w *worker) slowWork() time.Duration {
	if w.oneIn(5) {
		return w.upTo(2 * ttl)
	}
	return w.upTo(ttl / 3)
}

func (w *worker) hotExclusive(ctx context.Context) error {
	return w.take(ctx, want{name: hot, mode: dibs.Exclusive, counts: !w.oneIn(4)})
}

func (w *worker) hotMixed(ctx context.Context) error {
	return w.take(ctx, w.inAnyMode(hotMixed, w.upTo(2*time.Millisecond)))
}

// lastingLocks is how many locks of the job lasting there are at a time.
const lastingLocks = 10

// lasting holds leases through a failover, which the other jobs' leases are too short for. Twice a second all
// workers ask for a new name. The winner keeps it for some seconds, with the longest TTL that the recovery
// covers, and the others wait meanwhile.
func (w *worker) lasting(ctx context.Context, turn int) error {
	const step, length = ttl / 2, lastingLocks * ttl / 2
	age := time.Duration(history.Now()) + time.Duration(turn)*step
	ctx, cancel := context.WithTimeout(ctx, length-age%length)
	defer cancel()
	a := want{name: fmt.Sprintf("lasting:%d:%d", turn, age/length), mode: dibs.Exclusive}
	if w.oneIn(3) {
		a = w.inAnyMode(a.name, 0)
	}
	w.ttl = recovery
	opts := []dibs.Option{a.option(), dibs.WithTTL(w.ttl)}
	a.unrenewed = turn%2 == 0
	if a.unrenewed {
		opts = append(opts, dibs.WithoutRenewal())
	}
	lease, err := w.locks.Acquire(ctx, a.name, opts...)
	if err != nil {
		return err
	}
	holding := w.acquired(lease, a)
	for sleep(ctx, ttl/4) {
		holding.Observe()
	}
	holding.Releasing()
	return lease.Release(context.Background())
}

// spread takes names that are seldom busy, and so keeps the batches full.
func (w *worker) spread(ctx context.Context) error {
	name := func() string { return "库存:" + strconv.Itoa(w.IntN(8*w.Spread)) }
	switch w.IntN(10) {
	case 0:
		return w.take(ctx, w.inAnyMode(fmt.Sprintf("one-off:%x", w.Uint64()), 0))
	case 1:
		return w.takeBoth(ctx, name(), name())
	}
	return w.take(ctx, want{name: name(), mode: dibs.Exclusive})
}

func (w *worker) inAnyMode(name string, work time.Duration) want {
	switch n := w.IntN(8); {
	case n == 0:
		return want{name: name, mode: dibs.Exclusive, work: work}
	case n < 4 || w.Store.NoPermits:
		return want{name: name, mode: dibs.Shared, work: work}
	}
	return want{name: name, mode: dibs.Permit, limit: 2 + w.IntN(2), work: work}
}

func (a want) option() dibs.Option {
	switch a.mode {
	case dibs.Shared:
		return dibs.WithShared()
	case dibs.Permit:
		return dibs.WithLimit(a.limit)
	}
	return dibs.Option{}
}

// take gets a lock in one of the ways that there are, and uses it.
func (w *worker) take(ctx context.Context, a want) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	opts, maxWait := []dibs.Option{a.option(), dibs.WithTTL(w.ttl)}, w.upTo(time.Millisecond<<w.IntN(8))
	switch w.IntN(20) {
	case 0:
		opts = append(opts, dibs.WithWait(0))
	case 1:
		opts = append(opts, dibs.WithWait(maxWait))
	case 2:
		defer time.AfterFunc(maxWait, cancel).Stop()
	case 3:
		a.unrenewed = !w.Store.AlwaysRenewed
		if a.unrenewed {
			opts = append(opts, dibs.WithoutRenewal())
		}
	case 4, 5, 6:
		run := w.locks.Do
		if w.oneIn(4) {
			run = w.locks.Lead
		}
		return run(ctx, a.name, func(ctx context.Context) error {
			holding := w.acquired(dibs.FromContext(ctx, a.name), a)
			defer holding.Releasing()
			return w.use(holding, a)
		}, opts...)
	}

	lease, err := w.locks.Acquire(ctx, a.name, opts...)
	if err != nil {
		return err
	}
	holding := w.acquired(lease, a)
	if w.oneIn(8) {
		lease = w.reenter(lease, a)
		holding.Lease = lease
	}
	if a.unrenewed && w.oneIn(2) {
		_ = lease.Extend(ctx) // ValidUntil tells how it went
	}
	err = w.use(holding, a)
	lapsed := holding.Releasing()
	released := lease.Release(ctx)
	if lapsed && !errors.Is(released, dibs.ErrLost) {
		w.record.Objectf(a.name, "G6: the release of a lease that had lapsed returned %v", released)
	}
	return errors.Join(err, released)
}

// reenter takes the lock again and releases either lease. The other has to go on holding.
func (w *worker) reenter(outer *dibs.Lease, a want) *dibs.Lease {
	inner, err := w.locks.TryAcquire(outer.Context(), a.name, a.option(), dibs.WithTTL(w.ttl))
	switch valid := time.Now().Before(outer.ValidUntil()); {
	case !valid:
	case err != nil || inner.Token() != outer.Token():
		w.record.Objectf(a.name, "G4: a valid lease was not re-entered (%v)", err)
	default:
		w.record.Note("re-entered")
		if w.oneIn(2) {
			inner, outer = outer, inner
		}
	}
	if err == nil {
		_ = inner.Release(context.Background()) // a loss shows in the other lease as well
	}
	return outer
}

func (w *worker) takeBoth(ctx context.Context, a, b string) error {
	return w.locks.DoAll(ctx, []string{a, b}, func(ctx context.Context) error {
		defer w.acquired(dibs.FromContext(ctx, a), want{mode: dibs.Exclusive}).Releasing()
		if b != a {
			w.acquired(dibs.FromContext(ctx, b), want{mode: dibs.Exclusive}).Releasing()
		}
		return nil
	}, dibs.WithTTL(w.ttl))
}

func (w *worker) anyOfPool(ctx context.Context) error {
	return w.locks.DoAny(ctx, []string{"pool-1", "pool-2"}, func(ctx context.Context, name string) error {
		a := want{name: name, mode: dibs.Exclusive, work: w.upTo(ttl / 20)}
		holding := w.acquired(dibs.FromContext(ctx, name), a)
		defer holding.Releasing()
		return w.use(holding, a)
	}, dibs.WithTTL(w.ttl))
}

// ticket takes a lock, leaves it detached for a while, and resumes it.
func (w *worker) ticket(ctx context.Context) error {
	a := want{name: "ticket", mode: dibs.Exclusive, unrenewed: true}
	lease, err := w.locks.Acquire(ctx, a.name, dibs.WithTTL(w.ttl))
	if err != nil {
		return err
	}
	holding, sent := w.acquired(lease, a), time.Now()
	holding.Lease = fixedLease{a.name, lease.Token(), sent} // a ticket that is in doubt promises nothing
	ticket, err := lease.Detach(ctx, w.ttl)
	if err == nil {
		holding.Lease = fixedLease{a.name, lease.Token(), sent.Add(w.ttl * 9 / 10)}
	}
	time.Sleep(w.upTo(ttl / 10))
	holding.Releasing()
	if released := lease.Release(ctx); errors.Is(err, errors.ErrUnsupported) {
		return released
	} else if err != nil {
		return err
	}
	if lease, err = w.locks.Resume(ctx, ticket, dibs.WithTTL(w.ttl)); err != nil {
		return err
	}
	w.record.Note("resumed")
	w.acquired(lease, want{mode: dibs.Exclusive}).Releasing()
	return lease.Release(ctx)
}

func (w *worker) acquired(lease *dibs.Lease, a want) *history.Holding {
	return w.record.Acquired(lease, history.Terms{Mode: a.mode, Limit: a.limit, TTL: w.ttl, Renewed: w.ChecksLosses && !a.unrenewed})
}

// use does the work without checking the lease, so that only the guard keeps a stale holder from the counter.
func (w *worker) use(holding *history.Holding, a want) error {
	work := func() {
		for left := a.work; left > 0; left -= ttl / 10 {
			time.Sleep(min(left, ttl/10))
			holding.Observe()
		}
	}
	if !a.counts {
		work()
		return nil
	}
	switch err := w.increment(a.name, holding.Lease.Token(), work); {
	case errors.Is(err, redisguard.ErrStale):
		w.record.Note("stale-write-refused")
	case os.IsTimeout(err): // this process was paused past go-redis's timeout
		w.record.Note("update-unacknowledged")
	default:
		return err
	}
	return nil
}

func (w *worker) increment(counter string, token int64, work func()) error {
	ctx, asked := context.Background(), history.Now()
	fence, err := redisguard.Stamp(ctx, w.data, counter, token)
	if err != nil {
		return err
	}
	value, err := w.data.Get(ctx, counter).Int64()
	if err != nil {
		return err
	}
	work()
	err = redisguard.Commit(ctx, w.data, func(p redis.Pipeliner) error { return p.Set(ctx, counter, value+1, 0).Err() }, fence)
	if err == nil {
		w.record.Updated(counter, asked, value+1)
	}
	return err
}
