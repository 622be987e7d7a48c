package line

import (
	"errors"
)

// Check returns an error unless the invariants of Line hold. It gives each waiter to
// visit, with whether that should have a claim.
func (l *Line[C]) Check(visit func(caller C, hasClaim bool)) error {
	var prev, firstUnclaimed *Waiter[C]
	onTheirWay, listed := 0, map[*Waiter[C]]bool{}
	for _, w := range l.overdue {
		listed[w] = true
	}
	for w := l.head; w != nil; prev, w = w, w.next {
		visit(w.Caller, w.claim != noClaim)
		switch {
		case w.prev != prev || prev != nil && prev.Arrival >= w.Arrival:
			return errors.New("the waiters are out of order")
		case w.state == Done || prev != nil && prev.state < w.state:
			return errors.New("a waiter is done, or has come further than the one before it")
		case w.claim != noClaim && firstUnclaimed != nil:
			return errors.New("a claim has overtaken a waiter")
		case w.timeout.stage == overdue && (!listed[w] || l.decided(w) || w.state == Waiting && !l.last.awaited):
			return errors.New("a wait has run out, and the next answer will not end it")
		}
		if w.claim == unplaced {
			onTheirWay++
		}
		if w.claim == noClaim && firstUnclaimed == nil {
			firstUnclaimed = w
		}
	}
	switch {
	case l.tail != prev || l.unclaimed != firstUnclaimed || l.unplaced != onTheirWay:
		return errors.New("the line's summary of its waiters is wrong")
	case l.unclaimed != nil && l.mayClaim(l.unclaimed):
		return errors.New("a claim that could be sent was not")
	}
	return nil
}
