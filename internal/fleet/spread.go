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
	roundPause  = 25 * time.Millisecond  // lets the news of many workers come together in one report
	outagePause = 500 * time.Millisecond // before a store that does not answer is asked again, or given up on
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

	fail    context.CancelCauseFunc // ends the call
	changed chan struct{}           // is notified by workers
	running sync.WaitGroup

	// The rest is the loop's own.
	membership membership
	lists      *lists
	workers    []*worker   // by shard; nil for none
	orphaned   []time.Time // by shard: since when the roster has shown nobody who sees to it
}

// Spread is a member of the group until ctx ends, or the store refuses.
func Spread(ctx context.Context, e *core.Engine, g Group) error {
	own, shards := newList(g.Shards)
	g.Shards = shards
	m := &member{
		Group: g, engine: e, changed: make(chan struct{}, 1), lists: newLists(e, g.Settings.Terms, own),
		workers: make([]*worker, len(shards)), orphaned: make([]time.Time, len(shards)),
	}
	m.membership = membership{
		engine: e, roster: helper("roster", g.Name), terms: g.Settings.Terms,
		report: report{member: driver.NewClientID(), list: m.lists.own},
	}
	lasting, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	m.fail = fail
	m.run(lasting)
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
	case <-time.After(outagePause):
	}
	for _, w := range m.workers {
		if w != nil {
			w.stop(cause)
		}
	}
	m.running.Wait()
}

func (m *member) run(ctx context.Context) {
	for failures := 0; !m.publish(ctx, nil); failures++ {
		if !background.Sleep(ctx, core.BackOff(failures)) {
			return
		}
	}
	readings := m.readRoster(ctx)
	var reports []report
	for background.Sleep(ctx, roundPause) {
		var readAt time.Time
		select {
		case <-ctx.Done():
			return
		case <-m.changed:
		case roster := <-readings:
			if latest := reportsIn(roster); slices.ContainsFunc(latest, m.isOwn) { // or else the store has forgotten others too
				reports, readAt = latest, time.Now()
				m.lists.exchange(ctx, reports)
			}
		}
		m.round(ctx, reports, readAt)
	}
}

func (m *member) isOwn(r report) bool { return r.member == m.membership.report.member }

// readRoster returns a channel that has the roster's latest status.
func (m *member) readRoster(ctx context.Context) <-chan driver.Status {
	readings := make(chan driver.Status, 1)
	m.running.Go(func() {
		for roster, err := range m.engine.Poll(ctx, m.membership.roster) {
			if m.succeeded(ctx, err) {
				select {
				case <-readings:
				default:
				}
				readings <- roster
			}
		}
	})
	return readings
}

// publish reports whether runs is now the member's report.
func (m *member) publish(ctx context.Context, runs []byte) bool {
	err := m.membership.publish(ctx, runs)
	if errors.Is(err, driver.ErrUnavailable) && ctx.Err() == nil && !m.membership.failing {
		m.Logger.WarnContext(ctx, "dibs: cannot reach a group, and keeps trying", "group", m.Name, "error", err)
	}
	m.membership.failing = err != nil
	return m.succeeded(ctx, err)
}

// succeeded ends the call after any error but an outage.
func (m *member) succeeded(ctx context.Context, err error) bool {
	if err != nil && !errors.Is(err, driver.ErrUnavailable) && ctx.Err() == nil {
		m.fail(err)
	}
	return err == nil
}
