package redlock

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
)

// resultsAtOnce keeps a reply to a few megabytes.
const resultsAtOnce = 16

// copyAll tells the targets of every lease, result and promise that the members have.
func (s *store) copyAll(c surveyResult, targets []answer) error {
	seen := map[string]bool{}
	for _, source := range c.members {
		if source.standing.blank {
			continue
		}
		n, reservedAt := s.nodes[source.node], time.Now()
		if err := n.CheckWhole(s.ctx); err != nil { // a scan could miss leases
			return fmt.Errorf("%s: %w", n.name, err)
		}
		everyKey := func(key string) (string, bool) { return key, true }
		for keys, err := range n.ScanKeys(s.ctx, "", everyKey) {
			if err != nil {
				return fmt.Errorf("%s: %w", n.name, err)
			}
			if time.Since(reservedAt) > reservationTTL/4 {
				reservedAt, err = time.Now(), s.reserve(targets[0])
				if err != nil {
					return err
				}
			}
			locks, results := s.namesIn(unseen(seen, keys))
			if err := s.copyLocks(c, targets, locks); err != nil {
				return err
			}
			for names := range slices.Chunk(results, resultsAtOnce) {
				if err := s.copyResults(c, targets, names); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (s *store) namesIn(keys []string) (locks, results []string) {
	for _, key := range keys {
		name := strings.TrimPrefix(key, s.prefix)
		kind, once, companion := strings.Cut(name, ":"+driver.OncePrefix)
		if companion && (strings.HasSuffix(kind, resultKind) || strings.HasSuffix(kind, promiseKind)) {
			results = append(results, driver.OnceName(once))
		} else if driver.CheckName("name", strings.TrimPrefix(name, driver.OncePrefix)) == nil {
			locks = append(locks, name)
		}
	}
	return locks, results
}

// copyLocks looks again after copying, since a release that reached a target
// before the copy would leave it there for its whole TTL.
func (s *store) copyLocks(c surveyResult, targets []answer, names []string) error {
	for pass := 0; pass < 2 && len(names) > 0; pass++ {
		views := make([][]driver.Status, len(c.members))
		for m, a := range c.members {
			var err error
			if views[m], err = s.nodes[a.node].InspectAll(s.ctx, names); err != nil {
				return fmt.Errorf("%s: %w", s.nodes[a.node].name, err)
			}
		}
		var drops, copies []*op
		for i, name := range names {
			holders := make([][]driver.Entry, len(views))
			for m := range views {
				holders[m] = views[m][i].Holders
			}
			keys := s.keys.AppendLockKeys(nil, name)
			for _, seen := range gather(c.Nodes, holders, func(m int) bool { return c.members[m].remembers() }) {
				switch {
				case seen.Foreign:
				case seen.votes.Lost():
					drops = append(drops, newOp("drop", name, keys, targetIncarnation, seen.ID))
				case pass == 0:
					ttl, terms := slices.Max(seen.remaining).Milliseconds()+1, redisnode.Terms(driver.Request{Mode: seen.Mode, Owner: seen.Owner})
					copies = append(copies, newOp("copy", name, keys, targetIncarnation, seen.ID, ttl, seen.Token, seen.Age.Milliseconds(), terms))
				}
			}
		}
		if err := s.tell(targets, append(drops, copies...)); err != nil || len(copies) == 0 {
			return err
		}
	}
	return nil
}

func (s *store) copyResults(c surveyResult, targets []answer, names []string) error {
	recalls := make([]*op, len(names))
	for i, name := range names {
		recalls[i] = s.resultOp("recall", name)
	}
	views := make([][]answer, len(names))
	for _, a := range c.members {
		answers, err := s.nodes[a.node].run(recalls...)
		if err != nil {
			return err
		}
		for i := range names {
			views[i] = append(views[i], answers[i])
		}
	}
	var copies []*op
	for i, name := range names {
		r, err := read(c.Nodes, views[i])
		if err != nil {
			return err
		}
		if latest := r.latest; latest != nil {
			// A copy must not be what makes a result chosen: the target may have promised otherwise.
			latest.accepted = r.chosen != nil && !latest.follows(r.chosen)
			copies = append(copies, s.resultOp("learn", name, targetIncarnation, latest.ballot, latest.stored(), latest.keep()))
		}
		if r.barred > 0 {
			copies = append(copies, s.resultOp("remind", name, targetIncarnation, r.barred))
		}
	}
	return s.tell(targets, copies)
}

// targetIncarnation is the first argument of an op for tell, which fills it in.
const targetIncarnation = ""

// tell runs ops on each target, bound to its incarnation.
func (s *store) tell(targets []answer, ops []*op) error {
	for _, a := range targets {
		for _, o := range ops {
			o.args[2] = a.standing.incarnation // after the operation and the count of its arguments
		}
		for batch := range slices.Chunk(ops, maxBatch) {
			if _, err := s.nodes[a.node].run(batch...); err != nil {
				return err
			}
		}
	}
	return nil
}
