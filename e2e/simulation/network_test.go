package simulation

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/memcas"
)

// maxLateness is how long a request that was given up may still arrive.
const maxLateness = 30 * time.Second

var (
	errNoAnswer = errors.New("no answer")
	errRefused  = driver.Unsupportedf("the store refuses it")
)

// travel is a message's way from one side to the other.
func (p *process) travel() (arrives bool, takes time.Duration) {
	takes = upTo(p.on.latency) + max(time.Until(p.pausedUntil), 0)
	switch p.fault {
	case "outage", "crash":
		return false, takes
	case "flaky network":
		return !oneIn(4), takes + upTo(100*time.Millisecond)
	case "slow network":
		return true, takes + upTo(4*time.Second)
	}
	return true, takes
}

// send has the store serve a request, as far as the process's faults allow and ctx lasts.
// One that goes unanswered may be served never, once or twice, at once or much later.
func send[T any](ctx context.Context, p *process, serve func() T) (reply T, _ error) {
	deadline := time.Now().Add(driver.CallTimeout)
	if own, ok := ctx.Deadline(); ok && own.Before(deadline) {
		deadline = own
	}
	dead := p.fault == "crash" // its client is closed, but a process that has crashed sends nothing
	giveUp := func() (none T, _ error) {
		if oneIn(3) && !dead {
			incarnation := len(p.on.forgotAt)
			time.AfterFunc(upTo(maxLateness), func() {
				if incarnation == len(p.on.forgotAt) { // or else its connection is gone
					serve()
				}
			})
		}
		time.Sleep(min(pick(upTo(driver.CallTimeout), driver.CallTimeout), time.Until(deadline)))
		return none, errNoAnswer
	}
	arrives, takes := p.travel()
	if !arrives || takes > time.Until(deadline) {
		return giveUp()
	}
	time.Sleep(takes)
	if p.fault == "refusals" && oneIn(2) {
		return reply, errRefused
	}
	reply = serve()
	arrives, takes = p.travel()
	if !arrives || takes > time.Until(deadline) || p.fault == "lost replies" {
		return giveUp()
	}
	time.Sleep(takes)
	return reply, nil
}

// signal loses, delays and repeats what the store says unasked.
func (p *process) signal(deliver func()) {
	for range pick(0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2) {
		if arrives, takes := p.travel(); arrives {
			time.AfterFunc(takes+pick(0, 0, 0, upTo(time.Second)), deliver)
		}
	}
}

type signals struct {
	driver.Listener
	p *process
}

func (s signals) Granted(handOff driver.HandOff) {
	s.p.signal(func() {
		if oneIn(20) {
			s.Wake(handOff.ID)
		} else {
			s.Listener.Granted(handOff)
		}
	})
}

// link is the way to the store in memory, whose calls do not fail. Its clock is the clients', so
// drift is a TTL that lasts longer or shorter.
type link struct {
	driver.Driver
	p *process
}

var bg = context.Background()

func first[T any](value T, _ error) T { return value }

func (w *world) drift(d time.Duration) time.Duration { return time.Duration(float64(d) / w.rate) }

func (l *link) drifted(req driver.Request) driver.Request {
	req.TTL = l.p.on.drift(req.TTL)
	return req
}

func (l *link) Capabilities() driver.Capabilities {
	can := l.Driver.Capabilities()
	can.Brief = true
	return can
}

func (l *link) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	if ctx.Err() != nil {
		return driver.Reply{}, driver.ErrNotSent
	}
	limit := driver.CallTimeout
	if req.Brief {
		limit = driver.BriefTimeout
	}
	ctx, cancel := context.WithTimeout(bg, limit)
	defer cancel()
	return send(ctx, l.p, func() driver.Reply { return first(l.Driver.Acquire(bg, l.drifted(req))) })
}

func (l *link) Transfer(_ context.Context, t driver.Transfer) (driver.Reply, error) {
	t.Request = l.drifted(t.Request)
	return send(bg, l.p, func() driver.Reply { return first(l.Driver.Transfer(bg, t)) })
}

func (l *link) Renew(_ context.Context, reqs []driver.Request) []driver.Renewal {
	sent := make([]driver.Request, len(reqs))
	for i, req := range reqs {
		sent[i] = l.drifted(req)
	}
	return l.sendBatch(len(reqs), func() []driver.Renewal { return l.Driver.Renew(bg, sent) })
}

func (l *link) sendBatch(n int, serve func() []driver.Renewal) []driver.Renewal {
	results, err := send(bg, l.p, serve)
	if err != nil {
		return slices.Repeat([]driver.Renewal{{Err: err}}, n)
	}
	return results
}

func (l *link) CheckIncarnation(context.Context) error {
	_, err := send(bg, l.p, func() error { return l.Driver.CheckIncarnation(bg) })
	return err
}

func (l *link) Restore(_ context.Context, holders []driver.Holder) []driver.Renewal {
	sent := slices.Clone(holders)
	for i := range sent {
		sent[i].Request = l.drifted(sent[i].Request)
	}
	return l.sendBatch(len(sent), func() []driver.Renewal {
		l.p.on.count("restores")
		return l.Driver.Restore(bg, sent)
	})
}

func (l *link) Release(_ context.Context, req driver.Request) (bool, error) {
	return send(bg, l.p, func() bool { return first(l.Driver.Release(bg, req)) })
}

func (l *link) Record(_ context.Context, req driver.Request, value []byte, keep time.Duration) (bool, error) {
	return send(bg, l.p, func() bool { return first(l.Driver.Record(bg, req, value, keep)) })
}

func (l *link) Recall(_ context.Context, name string) (driver.Record, error) {
	return send(bg, l.p, func() driver.Record { return first(l.Driver.Recall(bg, name)) })
}

func (l *link) Inspect(_ context.Context, name string) (driver.Status, error) {
	return send(bg, l.p, func() driver.Status { return first(l.Driver.Inspect(bg, name)) })
}

func (l *link) Break(_ context.Context, name, id string) (bool, error) {
	return send(bg, l.p, func() bool { return first(l.Driver.Break(bg, name, id)) })
}

// Close leaves the store's side open, for the requests that are still on their way.
func (l *link) Close() error { return nil }

// values is the way to a compare-and-swap store.
type values struct{ p *process }

type versioned struct {
	value   []byte
	version string
	swapped bool
}

func (v values) Get(ctx context.Context, key string) ([]byte, string, error) {
	got, err := send(ctx, v.p, func() (got versioned) {
		got.value, got.version, _ = v.p.on.values.Get(bg, key)
		return got
	})
	return got.value, got.version, err
}

func (v values) Swap(ctx context.Context, key, version string, value []byte) (string, bool, error) {
	got, err := send(ctx, v.p, func() (got versioned) {
		got.version, got.swapped, _ = v.p.on.values.Swap(bg, key, version, value)
		return got
	})
	return got.version, got.swapped, err
}

func (v values) Keys(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return v.p.on.values.Keys(ctx, prefix)
}

func (v values) Incarnation(ctx context.Context) (string, <-chan struct{}, error) {
	name, err := send(ctx, v.p, func() string {
		name, _, _ := memcas.Forgetful{Store: v.p.on.values}.Incarnation(bg)
		return name
	})
	return name, nil, err
}

func (v values) Now(context.Context) (time.Time, time.Duration, error) {
	w := v.p.on.world
	return w.began.Add(time.Duration(float64(time.Since(w.began)) * w.rate)).Truncate(w.tick).Add(w.tick / 2), w.tick / 2, nil
}

type watchedValues struct{ values }

func (v watchedValues) Watch(ctx context.Context, prefix string, changed func(key string)) error {
	return memcas.Watched{Store: v.p.on.values}.Watch(ctx, prefix, func(key string) { v.p.signal(func() { changed(key) }) })
}
