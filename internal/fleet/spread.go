package fleet

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	roundPause   = 25 * time.Millisecond  // lets the news of many workers come together in one report
	longestPause = 600 * time.Millisecond // between rounds, so that the report stays true while the roster cannot be read
	retryPause   = 500 * time.Millisecond // before a worker tries again, and before a store that does not answer is given up on
)

// Group is the arguments of a call of Spread, which package dibs documents.
type Group struct {
	Name     string
	Shards   []string
	Settings core.Settings // of each shard's lock
	Work     func(ctx context.Context, shard string) error
	Logger   *slog.Logger
}

// member is one call of Spread. Its loop reads the group's roster, works out its share, reports,
// and starts and stops workers. A shard moves when its next owner waits for the lock and has
// reported that, so the store hands the lock over without a gap.
type member struct {
	Group  // with the shards in the order of its list
	engine *core.Engine
	id     string

	fail    context.CancelCauseFunc // ends the call
	changed chan struct{}           // is notified by workers
	running sync.WaitGroup

	// The rest is the loop's own.
	membership membership
	failures   int           // to publish, in a row
	planning   time.Duration // how long the last plan took: a large group must not take the processor from its work
	layout     layout
	readings   int         // of the roster so far
	readAt     time.Time   // of the last
	workers    []*worker   // by shard; nil for none
	orphaned   []time.Time // by shard: since when the roster has shown nobody who sees to it
}

// Spread is a member of the group until ctx ends, or the store refuses.
func Spread(ctx context.Context, e *core.Engine, g Group) error {
	own, shards := newList(g.Shards)
	g.Shards = shards
	m := &member{
		Group: g, engine: e, id: driver.NewClientID(), changed: make(chan struct{}, 1),
		workers: make([]*worker, len(shards)), orphaned: make([]time.Time, len(shards)),
	}
	m.membership = membership{
		engine: e, roster: driver.HelperName("roster", g.Name), terms: g.Settings.Terms,
		report: report{member: m.id, list: own.digest()},
	}
	lasting, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	m.fail = fail
	m.run(lasting, own)
	m.leave(context.Cause(lasting))
	if ctx.Err() != nil {
		return core.ContextError(ctx)
	}
	return context.Cause(lasting)
}

// leave leaves the roster before it lets go of a shard. So the others wait for each shard while
// its work ends, and none is left free behind a report that says otherwise.
func (m *member) leave(cause error) {
	left := make(chan struct{})
	m.running.Go(func() {
		defer close(left)
		m.membership.leave()
	})
	select {
	case <-left:
	case <-time.After(retryPause):
	}
	for _, w := range m.workers {
		if w != nil {
			w.stop(cause)
		}
	}
	m.running.Wait()
}

func (m *member) run(ctx context.Context, own list) {
	for !m.publish(ctx, nil) {
		if ctx.Err() != nil {
			return
		}
	}
	x := &exchange{engine: m.engine, terms: m.Settings.Terms, own: own.digest(), known: map[string]list{own.digest(): own}}
	m.layout = newLayout(x.known)
	readings, toExchange, layouts := make(chan []report, 1), make(chan []report, 1), make(chan layout, 1)
	m.running.Go(func() { m.readRoster(ctx, readings) })
	m.running.Go(func() { x.run(ctx, toExchange, layouts) })

	var reports []report
	for background.Sleep(ctx, min(max(roundPause, 20*m.planning), maxPause)) {
		fresh := false
		select {
		case <-ctx.Done():
			return
		case <-m.changed:
		case <-time.After(longestPause):
		case m.layout = <-layouts:
		case reports = <-readings:
			fresh, m.readings, m.readAt = true, m.readings+1, time.Now()
			replace(toExchange, reports)
		}
		m.round(ctx, reports, fresh)
	}
}

func (m *member) isOwn(r report) bool { return r.member == m.id }

// readRoster keeps the latest reports in readings.
func (m *member) readRoster(ctx context.Context, readings chan []report) {
	for roster, err := range m.engine.Poll(ctx, m.membership.roster) {
		// A store that has forgotten this member has forgotten others too.
		if reports := reportsIn(roster); m.succeeded(err) && slices.ContainsFunc(reports, m.isOwn) {
			replace(readings, reports)
		}
	}
}

// publish reports whether runs is now the member's report. After a failure it pauses.
func (m *member) publish(ctx context.Context, runs []byte) bool {
	err := m.membership.publish(ctx, runs)
	if m.succeeded(err) {
		m.failures = 0
		return true
	}
	if m.failures == 0 && ctx.Err() == nil {
		m.Logger.WarnContext(ctx, "dibs: cannot reach a group, and keeps trying", "group", m.Name, "error", err)
	}
	m.failures++
	background.Sleep(ctx, core.BackOff(m.failures))
	return false
}

// succeeded ends the call after an error that another try would not mend.
func (m *member) succeeded(err error) bool {
	if driver.Refused(err) || errors.Is(err, core.ErrClosed) {
		m.fail(err)
	}
	return err == nil
}
