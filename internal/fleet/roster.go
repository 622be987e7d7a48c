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
	"github.com/dibs/dibs/internal/store/background"
)

// membership is a member's claims on its group's roster. Only the member's loop uses it.
type membership struct {
	engine *core.Engine
	roster string
	terms  core.Terms // the user's

	report   report        // the last that was sent
	pages    []*core.Lease // none unless that has reached the store
	sentAt   time.Time
	releases sync.WaitGroup
}

// has reports whether runs is the member's report in the store.
func (m *membership) has(runs []byte) bool {
	lost := slices.ContainsFunc(m.pages, func(page *core.Lease) bool { return page.Context().Err() != nil })
	return m.pages != nil && !lost && bytes.Equal(runs, m.report.runs)
}

// publish makes runs the member's report, unless it is that already. A label cannot change, so
// it takes new claims, and only then releases the old ones. It releases those after a failure too:
// the others would rely on a report that is wrong, while without one they only wait for its shards.
func (m *membership) publish(ctx context.Context, runs []byte) error {
	if m.has(runs) {
		return nil
	}
	defer func() { m.sentAt = time.Now() }()
	// The old report is renewed meanwhile, so a request that hangs must not be waited for long.
	ctx, cancel := context.WithTimeout(ctx, helperTerms(m.terms, driver.Shared, "").TTL/2)
	defer cancel()
	m.report.serial, m.report.runs = m.report.serial+1, runs
	labels := m.report.labels()
	pages, errs := make([]*core.Lease, len(labels)), make([]error, len(labels))
	background.Each(len(labels), len(labels), func(i int) {
		pages[i], errs[i] = m.engine.Acquire(ctx, m.roster, core.Hidden(helperTerms(m.terms, driver.Shared, labels[i])))
	})
	m.release(m.pages)
	err := cmp.Or(errs...)
	if m.pages = pages; err != nil {
		m.release(pages)
		m.pages = nil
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
