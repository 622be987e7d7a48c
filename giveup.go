package dibs

import (
	"errors"
	"fmt"
	"time"
)

// silence is how much longer than usual the store may take to answer before a
// wait that timed out blames the store and not the holder.
const silence = 500 * time.Millisecond

func (l *line) patience() time.Duration { return silence + 2*l.roundTrip }

// giveUp ends a wait, unless it has just ended anyway.
func (c *Client) giveUp(w *waiter, why error) error {
	c.mu.Lock()
	if !w.done {
		c.fail(w, why)
	}
	c.mu.Unlock()
	return w.result()
}

// whenInLine returns a channel that is closed once w's first attempt is over.
func (c *Client) whenInLine(w *waiter) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !w.inLine() {
		return w.line.nextAnswer()
	}
	now := make(chan struct{})
	close(now)
	return now
}

// timeOut is giveUp for a deadline. Its error also says whether a holder or the
// store was to blame, since an outage must never pass for busy.
func (c *Client) timeOut(w *waiter, why error) error {
	c.mu.Lock()
	c.hearFromStore(w)
	if w.done {
		c.mu.Unlock()
		return w.result()
	}
	blame := w.obstacle()
	var patience time.Duration
	if w.line != nil {
		patience = w.line.patience()
	}
	c.fail(w, why)
	c.mu.Unlock()

	// The withdrawal doubles as a last check that the store is there.
	switch {
	case w.withdrawn == nil || !errors.Is(blame, ErrBusy):
		_ = w.result()
	case !closedWithin(w.withdrawn.done, patience):
		blame = errSilent
	case w.withdrawn.removalErr != nil:
		blame = w.withdrawn.removalErr
	}
	return fmt.Errorf("%w: %w", blame, why)
}

// hearFromStore gets the store's word for a waiter that has so far only joined
// others in line. It lets go of mu meanwhile.
func (c *Client) hearFromStore(w *waiter) {
	l := w.line
	if w.done || !w.inLine() || w.arrival <= l.heardUpTo || l.trouble != nil {
		return
	}
	answered, timer := l.nextAnswer(), time.NewTimer(l.patience())
	defer timer.Stop()
	l.head.claim.wake()
	c.mu.Unlock()
	defer c.mu.Lock()
	select {
	case <-answered:
	case <-w.ready:
	case <-timer.C:
	}
}

// obstacle says what keeps w from the lock: a holder, or the store.
func (w *waiter) obstacle() error {
	l := w.line
	switch {
	case l != nil && l.trouble != nil:
		return l.trouble
	case l == nil || w.arrival > l.heardUpTo:
		return errSilent
	}
	if asked := l.head.claim.asked; !asked.IsZero() && time.Since(asked) > l.patience() {
		return errSilent
	}
	return busyError(l.name, l.holder)
}
