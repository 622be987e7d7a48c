package redlock

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	maxBatch = 256

	// probeInterval is how often an idle client looks at each node, so that one
	// that restarted is refilled before the next one does.
	probeInterval = time.Second

	// redialPause spaces out the calls to a node that is down, unless it is needed.
	redialPause = 100 * time.Millisecond

	// linger is how long an op that nobody waits for may be held back, to join a later batch.
	linger = time.Millisecond

	// A queue this long belongs to a node that has fallen behind.
	longQueue = 4 * maxBatch

	// maxOwed bounds the removals that wait for a node. Claims beyond it expire there.
	maxOwed = 10000
)

// lane carries ops to one node in their order of arrival, one batch at a time.
// So a release never overtakes the vote that it undoes, and a node that hangs
// costs one goroutine and delays nobody.
type lane struct {
	mu      sync.Mutex
	queue   []*op
	pruneAt int

	lingering bool // the timer is set
	timer     *time.Timer

	arrived chan struct{}
	needed  chan struct{}

	down   atomic.Bool  // its last call failed
	sentAt atomic.Int64 // the store's age when the call under way left, or 0
}

func newLane() lane {
	arrived := make(chan struct{}, 1)
	timer := time.AfterFunc(time.Hour, func() { background.Notify(arrived) })
	timer.Stop()
	return lane{pruneAt: longQueue, timer: timer, arrived: arrived, needed: make(chan struct{}, 1)}
}

func (n *node) enqueue(o *op) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.queue = append(n.queue, o)
	if len(n.queue) >= n.pruneAt {
		n.prune()
	}
	if o.mayLinger&(1<<n.index) == 0 {
		background.Notify(n.arrived)
	} else if !n.lingering {
		n.lingering = true
		n.timer.Reset(linger)
	}
}

// prune drops what was settled without this node, but for the removal of claims
// that it may have. The caller holds mu.
func (n *node) prune() {
	owed := 0
	n.queue = slices.DeleteFunc(n.queue, func(o *op) bool {
		if o.poll != nil && !o.poll.over.Load() {
			return false
		}
		if o.removes && (o.claim.wasSentTo(n.index) || !n.stalled(n.store.longTimeout())) {
			owed++
			return owed > maxOwed
		}
		return true
	})
	n.pruneAt = len(n.queue) + longQueue
}

// stalled reports whether the node is down, or has kept a call for this long.
func (n *node) stalled(timeout time.Duration) bool {
	sentAt := n.sentAt.Load()
	return n.down.Load() || sentAt != 0 && time.Since(n.store.started)-time.Duration(sentAt) > timeout
}

func (n *node) idle() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.queue) == 0 && n.sentAt.Load() == 0
}

func (n *node) serve() {
	done := n.store.ctx.Done()
	probe := time.NewTicker(probeInterval)
	defer probe.Stop()
	for {
		select {
		case <-done:
			return
		case <-n.arrived:
			if n.idle() {
				continue
			}
		case <-probe.C:
			n.enqueue(surveyOp(0))
		}
		for !n.sendBatch() {
			select {
			case <-done:
				return
			case <-n.needed:
			case <-time.After(redialPause):
			}
		}
	}
}

// sendBatch reports whether the node answered. One that is down gets only empty
// batches, so that no more is left in doubt there.
func (n *node) sendBatch() bool {
	var batch []*op
	n.mu.Lock()
	if n.lingering {
		n.lingering = false
		n.timer.Stop()
	}
	if !n.down.Load() {
		size := min(len(n.queue), maxBatch)
		batch, n.queue = n.queue[:size:size], n.queue[size:]
		if len(n.queue) == 0 {
			n.queue, n.pruneAt = nil, longQueue
		}
	}
	if len(n.queue) > 0 {
		background.Notify(n.arrived)
	}
	batch = slices.DeleteFunc(batch, n.dropsUnwanted)
	for _, o := range batch {
		if o.claim != nil && !o.removes {
			o.claim.sentTo.Or(1 << n.index)
		}
	}
	n.sentAt.Store(int64(time.Since(n.store.started)) | 1)
	n.mu.Unlock()

	answers, err := n.exchange(n.store.ctx, purposeOf(batch), batch)
	if err != nil {
		n.fail(batch, err)
		return false
	}
	n.down.Store(false)
	n.sentAt.Store(0)
	for i, o := range batch {
		if o.poll != nil {
			o.poll.inbox <- answers[i]
		}
	}
	return true
}

func (n *node) dropsUnwanted(o *op) bool {
	if o.attempt == nil || o.attempt.leave() {
		return false
	}
	if o.poll != nil {
		o.poll.inbox <- answer{node: n.index, err: driver.ErrNotSent}
	}
	return true
}

// fail gives err to everyone who waits for the node, and keeps the removals.
func (n *node) fail(batch []*op, err error) {
	n.failures.Add(1)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.down.Store(true)
	n.sentAt.Store(0)
	n.queue = append(batch, n.queue...)
	for i, o := range n.queue {
		if o.poll != nil {
			o.poll.inbox <- answer{node: n.index, err: err}
			unheard := *o
			unheard.poll, n.queue[i] = nil, &unheard
		}
	}
	n.prune()
}
