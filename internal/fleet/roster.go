package fleet

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet/balance"
	"github.com/dibs/dibs/internal/store/background"
)

// Reports all go to one name, so a member of a larger group sends them less often.
const (
	pausePerMember = 10 * time.Millisecond
	maxPause       = 250 * time.Millisecond
)

// membership is a member's claims on its group's roster. Only the member's loop uses it.
type membership struct {
	engine *core.Engine
	roster string
	terms  core.Terms // the user's

	report report        // with the serial of the last that was sent, and the runs that pages has
	pages  []*core.Lease // none without a report in the store
	untrue bool          // pages have a claim that the member may no longer have
	failed bool          // so a later report may be in the store, or on its way

	sentAt   time.Time
	took     time.Duration
	releases sync.WaitGroup
}

// check compares the report with the states that the member could report now.
func (m *membership) check(states []balance.State) {
	m.untrue = false
	for i, reported := range m.report.states(len(states)) {
		m.untrue = m.untrue || reported != balance.Idle && states[i] == balance.Idle
	}
}

func (m *membership) lost() bool {
	return slices.ContainsFunc(m.pages, func(page *core.Lease) bool { return page.Context().Err() != nil })
}

// has reports whether runs is the member's report in the store.
func (m *membership) has(runs []byte) bool {
	return m.pages != nil && !m.failed && !m.lost() && bytes.Equal(runs, m.report.runs)
}

// maySend reports whether the pause after the last report is over. A slow store gets a longer one.
func (m *membership) maySend(members int) bool {
	return time.Since(m.sentAt) >= max(min(time.Duration(members)*pausePerMember, maxPause), min(2*m.took, m.ttl()/4))
}

func (m *membership) ttl() time.Duration { return helperTerms(m.terms, driver.Shared, "").TTL }

// publish makes runs the member's report, unless it is that already. A label cannot change, so
// it takes new claims, and only then releases the old ones. After a failure it keeps those unless
// they are untrue: the others would rely on them, while without a report they only wait for its shards.
func (m *membership) publish(ctx context.Context, runs []byte) error {
	if m.has(runs) {
		return nil
	}
	// The old report is renewed meanwhile, so a request that hangs must not be waited for long.
	ctx, cancel := context.WithTimeout(ctx, m.ttl()/2)
	defer cancel()
	m.report.serial++
	next, began := m.report, time.Now()
	next.runs = runs
	labels := next.labels()
	pages, errs := make([]*core.Lease, len(labels)), make([]error, len(labels))
	background.Each(len(labels), len(labels), func(i int) {
		pages[i], errs[i] = m.engine.Acquire(ctx, m.roster, core.Hidden(helperTerms(m.terms, driver.Shared, labels[i])))
	})
	err := cmp.Or(errs...)
	m.sentAt, m.took, m.failed = time.Now(), time.Since(began), err != nil
	if err != nil {
		m.release(pages)
		next.runs, pages = nil, nil
	}
	if err == nil || m.untrue || m.lost() {
		m.release(m.pages)
		m.report, m.pages = next, pages
	}
	return err
}

func (m *membership) release(pages []*core.Lease) {
	for _, page := range pages {
		if page != nil {
			m.releases.Go(func() { _ = page.Release() }) // or else it expires
		}
	}
}

// leave ends the membership.
func (m *membership) leave() {
	m.release(m.pages)
	m.releases.Wait()
}
