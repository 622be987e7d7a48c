package fleet

import (
	"context"
	"maps"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
)

const (
	listKeep   = time.Hour
	offerEvery = 10 * time.Second
)

// exchange gets a member the lists of the others. A report counts shards by their place in its
// member's list, so it cannot be read without that. Mostly all have the same list. While they
// do not, each is stored as a record under its digest.
type exchange struct {
	engine *core.Engine
	terms  core.Terms // the user's
	own    string     // the digest of the member's list

	known   map[string]list // by digest
	offerAt time.Time
}

// run sends a new layout whenever the reports that it receives need one.
func (x *exchange) run(ctx context.Context, rosters <-chan []report, layouts chan layout) {
	var reports []report
	var retry <-chan time.Time
	for tries := 0; ; tries++ {
		select {
		case reports = <-rosters:
		case <-retry:
		case <-ctx.Done():
			return
		}
		inUse, complete := x.fetch(ctx, reports)
		if !maps.EqualFunc(inUse, x.known, func(list, list) bool { return true }) {
			x.known = inUse
			replace(layouts, newLayout(inUse))
		}
		if retry = time.After(core.BackOff(tries)); complete {
			retry, tries = nil, 0
		}
	}
}

// fetch returns the lists of the reports, as far as it can get them, and offers its own if they differ.
func (x *exchange) fetch(ctx context.Context, reports []report) (_ map[string]list, complete bool) {
	inUse := map[string]list{x.own: x.known[x.own]}
	for _, r := range reports {
		inUse[r.list] = x.known[r.list]
	}
	wanted := len(inUse)
	if wanted > 1 && !time.Now().Before(x.offerAt) && x.offer(ctx) == nil {
		x.offerAt = time.Now().Add(offerEvery)
	}
	for digest, l := range inUse {
		if l != nil {
			continue
		}
		record, _ := x.engine.Recall(ctx, driver.HelperName("list", digest))
		if inUse[digest] = parseList(record.Value); inUse[digest].digest() != digest {
			delete(inUse, digest)
		}
	}
	return inUse, len(inUse) == wanted
}

// offer stores the member's list, unless the store has it.
func (x *exchange) offer(ctx context.Context) error {
	name := driver.HelperName("list", x.own)
	if record, err := x.engine.Recall(ctx, name); err != nil || len(record.Value) > 0 {
		return err
	}
	s := core.Hidden(helperTerms(x.terms, driver.Exclusive, ""))
	s.Wait = 0 // its holder is storing the same
	_, err := x.engine.Hold(ctx, []string{name}, s, func(ctx context.Context) error {
		return core.LeaseIn(ctx, name).Record(ctx, x.known[x.own].record(), listKeep, false)
	})
	return err
}

// replace puts value in a channel of one, in place of any that was not received. Its caller is the only sender.
func replace[T any](latest chan T, value T) {
	select {
	case <-latest:
	default:
	}
	latest <- value
}
