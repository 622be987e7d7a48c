package casstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/store/background"
)

const (
	// Up to fewRenewals at a time are no backlog, since they may just be stuck.
	fewRenewals = 8

	maxDebt = 2 * time.Second

	// attemptTime is the part of a call's time that is reserved for the store itself.
	attemptTime = time.Second

	backlogPoll = 5 * time.Millisecond
)

var errBacklog = errors.New("the store is silent, or too slow to renew more locks than this client holds: if it is up, hold fewer, or give them a longer TTL")

// backlog makes first attempts wait for renewals, each of which is a write of its own. Time with a
// backlog adds to debt, time without one takes from it, and first attempts wait until it is 0. So
// a client stops taking locks once renewing takes half its time, and has a reserve if the store
// slows (G10).
type backlog struct {
	mu       sync.Mutex
	renewals int
	debt     time.Duration
	asOf     time.Time
}

// add counts renewals that begin, or end if n is negative.
func (b *backlog) add(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.catchUp()
	b.renewals += n
}

func (b *backlog) catchUp() {
	now := time.Now()
	if passed := min(now.Sub(b.asOf), maxDebt); b.renewals > fewRenewals {
		b.debt = min(b.debt+passed, maxDebt)
	} else {
		b.debt = max(b.debt-passed, 0)
	}
	b.asOf = now
}

func (b *backlog) isClear() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.catchUp()
	return b.renewals <= fewRenewals && b.debt == 0
}

// await returns once there is no backlog, or when ctx has too little time left.
func (b *backlog) await(ctx context.Context) error {
	deadline, _ := ctx.Deadline()
	for !b.isClear() {
		if time.Until(deadline) < attemptTime || !background.Sleep(ctx, backlogPoll) {
			return errBacklog
		}
	}
	return nil
}
