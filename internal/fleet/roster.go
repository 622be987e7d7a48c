package fleet

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"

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
	current  []byte        // the runs that pages has
	failing  bool          // the last report did not reach the store
	pages    []*core.Lease // none until a report has reached the store
	releases sync.WaitGroup
}

// publish makes runs the member's report, unless it is that already. A label cannot change, so
// it takes new claims, and only then releases the old ones.
func (m *membership) publish(ctx context.Context, runs []byte) error {
	lost := slices.ContainsFunc(m.pages, func(page *core.Lease) bool { return page.Context().Err() != nil })
	inDoubt := !bytes.Equal(m.report.runs, m.current) // a report that failed may be in the store all the same
	if m.pages != nil && !lost && !inDoubt && bytes.Equal(runs, m.current) {
		return nil
	}
	m.report.serial, m.report.runs = m.report.serial+1, runs
	labels := m.report.labels()
	pages, errs := make([]*core.Lease, len(labels)), make([]error, len(labels))
	background.Each(len(labels), len(labels), func(i int) {
		pages[i], errs[i] = m.engine.Acquire(ctx, m.roster, core.Hidden(helperTerms(m.terms, driver.Shared, labels[i])))
	})
	err := cmp.Or(errs...)
	if err == nil {
		m.current, m.pages, pages = runs, pages, m.pages
	}
	m.release(pages)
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
