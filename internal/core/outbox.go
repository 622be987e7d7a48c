package core

import (
	"context"
	"sync"
	"time"
)

const (
	// deliveryTimeout is how long a caller waits for its reports to be delivered.
	deliveryTimeout = 100 * time.Millisecond

	// flushTimeout is how long closing waits for a recipient that makes no progress.
	flushTimeout = 500 * time.Millisecond

	// These bound what a recipient that blocks can pile up.
	maxWorkers = 256
	maxBacklog = 100_000
)

// outbox delivers reports on goroutines of its own: those of one sequence in
// order, and different sequences side by side. It has a mutex of its own.
//
// A sequence with reports is either ready or with one worker, and backlog counts the
// reports of all. No sequence is ready while a further worker could start.
type outbox struct {
	deliver func(context.Context, Report)

	mu        sync.Mutex
	ready     []*sequence // have reports, and no worker
	workers   int
	backlog   int
	delivered uint64
	behind    bool   // a caller waited in vain, so none waits until the backlog is gone
	emptied   signal // of the backlog
}

type sequence struct {
	ctx     context.Context
	reports []Report // the first may be on its way
	muted   bool     // its Waiting was dropped, so the rest would make no sense
	emptied signal
}

// post queues r. If the backlog is full it drops a report that is optional.
func (o *outbox) post(ctx context.Context, s *sequence, r Report, optional bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if s.muted || optional && o.backlog >= maxBacklog {
		s.muted = s.muted || r.Kind == Waiting
		return
	}
	o.backlog++
	s.ctx, s.reports = ctx, append(s.reports, r)
	if len(s.reports) == 1 {
		o.ready = append(o.ready, s)
		o.startWorker()
	}
	if CheckInvariants && (len(o.ready) > 0 && o.workers < maxWorkers || o.backlog < len(o.ready)+o.workers) {
		panic(brokenInvariant + "reports wait for no reason, or are not counted")
	}
}

func (o *outbox) startWorker() {
	if len(o.ready) > 0 && o.workers < maxWorkers {
		o.workers++
		go o.work(o.next())
	}
}

func (o *outbox) next() (s *sequence) {
	if len(o.ready) > 0 {
		s, o.ready[0], o.ready = o.ready[0], nil, o.ready[1:]
	}
	return s
}

// work delivers s, and then further sequences until none is ready.
func (o *outbox) work(s *sequence) {
	defer func() {
		if s != nil { // the recipient ended the goroutine, as testing.T's Fatal does
			o.mu.Lock()
			defer o.mu.Unlock()
			s = o.advance(s)
			if s != nil {
				go o.work(s)
			}
		}
	}()
	o.mu.Lock()
	for s != nil {
		ctx, r := s.ctx, s.reports[0]
		o.mu.Unlock()
		o.deliver(ctx, r)
		o.mu.Lock()
		s = o.advance(s)
	}
	o.mu.Unlock()
}

// advance notes that the first report of s was delivered, and returns the sequence
// for its worker to go on with, or nil if that has to end.
func (o *outbox) advance(s *sequence) *sequence {
	o.delivered++
	o.backlog--
	if o.backlog == 0 {
		o.behind = false
		o.emptied.fire()
	}
	s.reports = s.reports[1:]
	if len(s.reports) > 0 {
		return s
	}
	s.reports = nil
	s.emptied.fire()
	s = o.next()
	if s == nil {
		o.workers--
	}
	return s
}

// awaitDelivery waits until s is delivered, for at most timeout. o may be nil.
func (o *outbox) awaitDelivery(ctx context.Context, s *sequence, timeout time.Duration) {
	if o == nil {
		return
	}
	o.mu.Lock()
	if o.behind || len(s.reports) == 0 {
		o.mu.Unlock()
		return
	}
	emptied := s.emptied.channel()
	o.mu.Unlock()
	if !awaitBriefly(ctx, timeout, emptied) && ctx.Err() == nil && timeout == deliveryTimeout {
		o.mu.Lock()
		o.behind = o.backlog > 0
		o.mu.Unlock()
	}
}

// flush waits for the present backlog, for as long as it shrinks. o may be nil.
func (o *outbox) flush() {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for goal := o.delivered + uint64(o.backlog); o.delivered < goal; {
		before, emptied := o.delivered, o.emptied.channel()
		o.mu.Unlock()
		awaitBriefly(context.Background(), flushTimeout, emptied)
		o.mu.Lock()
		if o.delivered == before {
			return
		}
	}
}

// signal is a channel that is made only if someone waits for it.
type signal struct{ ch chan struct{} }

// channel returns one that the next fire closes.
func (s *signal) channel() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) fire() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}
