// Package batch lets concurrent calls share a round trip without delaying a
// lone one. It has no goroutine of its own: one of the callers does the sending.
package batch

import (
	"slices"
	"sync"
	"time"
)

// patience is how long a batch waits for a free lane before it goes anyway, so
// that one dead connection does not hold up every other call.
const patience = 50 * time.Millisecond

// Batcher groups calls of type T, typically pointers that carry their results.
type Batcher[T any] struct {
	send    func([]T)
	lanes   int
	maxSize int

	mu      sync.Mutex
	sending int
	queue   []*group[T]
}

type group[T any] struct {
	calls []T
	start chan struct{} // closed when the group is given a lane
	done  chan struct{}
}

// New returns a Batcher that normally runs at most lanes sends at a time, each
// of at most maxSize calls in their order of arrival.
func New[T any](lanes, maxSize int, send func([]T)) *Batcher[T] {
	return &Batcher[T]{send: send, lanes: lanes, maxSize: maxSize}
}

// Do returns once call has been through send.
func (b *Batcher[T]) Do(call T) {
	b.mu.Lock()
	if b.sending < b.lanes {
		b.sending++
		b.mu.Unlock()
		defer b.freeLane()
		b.send([]T{call})
		return
	}
	if n := len(b.queue); n > 0 && len(b.queue[n-1].calls) < b.maxSize {
		open := b.queue[n-1]
		open.calls = append(open.calls, call)
		b.mu.Unlock()
		<-open.done
		return
	}
	own := &group[T]{calls: []T{call}, start: make(chan struct{}), done: make(chan struct{})}
	b.queue = append(b.queue, own)
	b.mu.Unlock()

	b.awaitLane(own)
	defer close(own.done)
	defer b.freeLane()
	b.send(own.calls)
}

func (b *Batcher[T]) awaitLane(g *group[T]) {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-g.start:
	case <-timer.C:
		b.mu.Lock()
		defer b.mu.Unlock()
		if i := slices.Index(b.queue, g); i >= 0 {
			b.queue = slices.Delete(b.queue, i, i+1)
			b.sending++
		}
	}
}

// freeLane passes the lane to the oldest group, even when more than the usual
// number are in use: the others may be stuck.
func (b *Batcher[T]) freeLane() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 {
		b.sending--
		return
	}
	close(b.queue[0].start)
	b.queue = slices.Delete(b.queue, 0, 1)
}
