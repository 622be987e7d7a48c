package casstore

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const listPage = 128

// loadDraft reads a Lock and the clock, and changes nothing.
func (s *Store) loadDraft(ctx context.Context, key, name string) (d *draft, err error) {
	err = s.query(ctx, func(ctx context.Context) error {
		at, err := s.load(ctx, key, name)
		if err != nil {
			return err
		}
		clock, err := s.clock(ctx)
		d = newDraft(at.Lock, clock)
		return err
	})
	return d, err
}

// Inspect implements driver.Driver.
func (s *Store) Inspect(ctx context.Context, name string) (driver.Status, error) {
	d, err := s.loadDraft(ctx, s.Keys.lock(name), name)
	if err != nil {
		return driver.Status{}, err
	}
	return d.status(), nil
}

// List implements driver.Driver. Keys do not show names, so it reads every Lock.
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	return func(yield func(driver.Status, error) bool) {
		var keys []string
		if err := s.eachKey(ctx, func(key string) {
			if s.Keys.IsLock(key) {
				keys = append(keys, key)
			}
		}); err != nil {
			yield(driver.Status{}, err)
			return
		}
		slices.Sort(keys)
		for page := range slices.Chunk(slices.Compact(keys), listPage) {
			drafts, errs := make([]*draft, len(page)), make([]error, len(page))
			background.Each(len(page), s.MaxCalls/2, func(i int) { drafts[i], errs[i] = s.loadDraft(ctx, page[i], "") })
			for i, d := range drafts {
				if errs[i] != nil {
					yield(driver.Status{}, errs[i])
					return
				}
				status := d.status()
				if driver.Listed(status.Name, prefix) && len(status.Holders)+len(status.Waiters) > 0 && !yield(status, nil) {
					return
				}
			}
		}
	}
}

// eachKey gives the store CallTimeout from one key to the next.
func (s *Store) eachKey(ctx context.Context, visit func(key string)) error {
	if s.open.Err() != nil {
		return errClosed
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(driver.CallTimeout, func() { cancel(context.DeadlineExceeded) })
	defer silence.Stop()
	for key, err := range s.Values.Keys(ctx, s.Keys.scope()) {
		if err != nil && ctx.Err() != nil {
			return fmt.Errorf("listing the keys: %w", context.Cause(ctx))
		} else if err != nil {
			return err
		}
		silence.Reset(driver.CallTimeout)
		visit(key)
	}
	return context.Cause(ctx)
}

// Diagnose implements driver.Driver.
func (s *Store) Diagnose(ctx context.Context) []driver.Finding {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	findings := append([]driver.Finding{s.checkClock(ctx)}, s.diagnoseRecovery(ctx)...)
	if s.Config.Diagnose != nil {
		findings = append(findings, s.Config.Diagnose(ctx)...)
	}
	return findings
}
