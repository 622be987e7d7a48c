// Package batch lets concurrent calls share a round trip without delaying a
// single one. It has no goroutine of its own: one of the callers does the sending.
package batch

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// stallTimeout is how long all lanes may stall before the oldest batch gets an extra one, so
	// that one dead connection does not hold up every other call. Lanes that are merely busy get no
	// extra one, which would only slow them.
	stallTimeout = 50 * time.Millisecond

	// outageTimeout is how long the lanes may stall before every batch is sent, so that its calls
	// fail in time.
	outageTimeout = 10 * stallTimeout

	// With two batches in flight, the client prepares one while a nearby server runs the other. A
	// distant server gets a further lane for each laneDistance of the round trip, or calls would spend
	// much of their time waiting for one.
	nearLanes, farLanes = 2, 8
	laneDistance        = 200 * time.Microsecond
)

// Batcher groups calls of type T, typically pointers that carry their results.
type Batcher[T any] struct {
	send      func([]T)
	maxSize   int
	pipelined bool

	mu        sync.Mutex
	lanes     int
	roundTrip time.Duration // about the shortest of the recent sends
	sending   int
	lastSize  int
	finished  uint64      // sends so far
	open      *group[T]   // the one that new calls join
	queue     []*group[T] // those waiting for a lane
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

// NewPipelined returns a Batcher whose lanes suit the distance to its server.
func NewPipelined[T any](maxSize int, send func([]T)) *Batcher[T] {
	return &Batcher[T]{send: send, lanes: nearLanes, maxSize: maxSize, pipelined: true, roundTrip: time.Hour}
}

// Do returns once call has been through send.
func (b *Batcher[T]) Do(call T) {
	b.mu.Lock()
	if open := b.open; open != nil && len(open.calls) < b.maxSize {
		open.calls = append(open.calls, call)
		b.mu.Unlock()
		<-open.done
		return
	}
	free := b.sending < b.lanes
	if free {
		b.sending++
	}
	if free && b.lastSize <= 1 {
		b.mu.Unlock()
		defer b.freeLane(1, time.Now())
		b.send([]T{call})
		return
	}
	own := &group[T]{calls: append(make([]T, 0, b.lastSize+1), call), done: make(chan struct{})}
	b.open = own
	if !free {
		own.start = make(chan struct{})
		b.queue = append(b.queue, own)
	}
	finished := b.finished
	b.mu.Unlock()

	if !free {
		b.awaitLane(own, finished)
	}
	runtime.Gosched() // the callers of the last batch have just woken, and may be back at once
	b.mu.Lock()
	if b.open == own {
		b.open = nil
	}
	b.mu.Unlock()
	defer close(own.done)
	defer b.freeLane(len(own.calls), time.Now())
	b.send(own.calls)
}

// awaitLane returns once g has a lane. finished is the count when g was queued.
func (b *Batcher[T]) awaitLane(g *group[T], finished uint64) {
	ticker := time.NewTicker(stallTimeout)
	defer ticker.Stop()
	var stalled time.Duration
	for {
		select {
		case <-g.start:
			return
		case <-ticker.C:
		}
		b.mu.Lock()
		stalled += stallTimeout
		if b.finished != finished {
			stalled, finished = 0, b.finished
		}
		i := slices.Index(b.queue, g)
		extraLanes := b.sending - b.lanes + i + 1 // in use once g and the groups before it have gone
		if i >= 0 && stalled >= min(time.Duration(extraLanes)*stallTimeout, outageTimeout) {
			b.queue = slices.Delete(b.queue, i, i+1)
			b.sending++
			close(g.start)
		}
		b.mu.Unlock()
	}
}

// freeLane passes the lane to the oldest group, even when more than the usual
// number are in use: the others may be stuck.
func (b *Batcher[T]) freeLane(size int, began time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastSize = size
	b.finished++
	if took := time.Since(began); b.pipelined && took > laneDistance/10 { // or it had nothing to send
		b.roundTrip = min(took, b.roundTrip+b.roundTrip/1024)
		b.lanes = min(nearLanes+int(b.roundTrip/laneDistance), farLanes)
	}
	if len(b.queue) == 0 {
		b.sending--
		return
	}
	close(b.queue[0].start)
	b.queue = slices.Delete(b.queue, 0, 1)
}
