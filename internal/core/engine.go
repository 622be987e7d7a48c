// Package core is the engine behind package dibs. It ties two pure state machines to
// time and to a driver: package line orders a name's waiters, and package life takes
// one claim through the store. docs/design.md follows one Do through the files.
//
// One mutex guards the engine, and is never held across I/O or users' code. No function
// lets go of a mutex that its caller took. One that calls lock, does I/O or waits is called
// without the mutex; the others, most of which are given the time as now, run under it.
package core

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
	"github.com/dibs/dibs/internal/store/batch"
)

// Config is what an Engine is made from.
type Config struct {
	Host      string
	Logger    *slog.Logger // may be nil
	Observers []func(context.Context, Report)

	// Busy makes the error for a lock that is taken. holder may be nil.
	Busy func(name string, holder *driver.Entry) error

	Recipe Recipe
}

// Engine is one client's locks.
//
// Whenever the mutex is free, no line in lines is empty, asking has exactly the claims that
// were sent and still have a waiter, and counts is true of the claims. A closed engine has
// no lines. It closes its store only once no claim is active, and no call or task runs.
type Engine struct {
	config   Config
	id       string
	epoch    time.Time // what a life.Time counts from
	store    driver.Driver
	can      driver.Capabilities
	reporter reporter
	leavers  *batch.Batcher[*waiter]

	open     context.Context // ends, under mu, when closing begins
	endOpen  context.CancelFunc
	drained  chan struct{} // closed once the engine is closed and nothing uses the store
	finished chan struct{} // closed once the store is
	closeErr error

	mu        sync.Mutex
	closed    bool
	lines     map[string]*line.Line[*waiter] // by name; a single attempt's is not among them
	asking    map[string]*claim              // by ID
	watches   map[string]*watch              // by name
	pools     map[string][]*pool             // by their first name
	idlePools []*pool                        // those without callers, oldest first
	arrivals  uint64
	lastTerms *Terms                 // callers ask on the same terms time and again
	effects   []line.Effect[*waiter] // a buffer for stepLine
	timers    timers
	renewer   renewer
	recovery  recovery
	newWork   limiter   // first attempts and queries
	upkeep    limiter   // calls for claims that the store already has
	briefFrom life.Time // when a first call may next be brief
	counts    counts
	tasks     int // goroutines of spawn
	checkCost int // see check
}

// New returns an engine on the store that attach gives it.
func New(config Config, attach func(driver.Listener) (driver.Driver, error)) (*Engine, error) {
	e := &Engine{
		config:   config,
		id:       driver.NewClientID(),
		epoch:    time.Now().Add(-time.Second), // so that no life.Time is zero
		reporter: newReporter(config),
		drained:  make(chan struct{}),
		finished: make(chan struct{}),
		lines:    map[string]*line.Line[*waiter]{},
		asking:   map[string]*claim{},
		watches:  map[string]*watch{},
		pools:    map[string][]*pool{},
		newWork:  limiter{limit: maxInFlight},
		upkeep:   limiter{limit: maxInFlight},
	}
	e.leavers = batch.New(1, 128, e.leave)
	e.timers.alarm.ring, e.recovery.alarm.ring = e.tick, e.startCheck
	store, err := attach(listener{e})
	if err != nil {
		return nil, err
	}
	e.lock() // the driver may be signalling already
	defer e.unlock()
	e.store, e.can = store, store.Capabilities()
	e.open, e.endOpen = context.WithCancel(context.Background())
	return e, nil
}

// Owner returns how operators would see a claim on these terms.
func (e *Engine) Owner(t Terms) driver.Owner {
	return driver.Owner{Host: e.config.Host, PID: t.PID, Label: t.Label}
}

// Busy returns the error for a lock whose holder is unknown.
func (e *Engine) Busy(name string) error { return e.config.Busy(name, nil) }

func (e *Engine) now() life.Time { return time.Since(e.epoch) }

// lock takes the mutex, and returns the time after that.
func (e *Engine) lock() life.Time {
	e.mu.Lock()
	return e.now()
}

// unlock starts a worker for each queued call that can go, notes the end of closing, and
// lets go of the mutex.
func (e *Engine) unlock() {
	for _, l := range [...]*limiter{&e.newWork, &e.upkeep} {
		for l.ready() {
			go e.work(l, l.pick(e.now()))
		}
	}
	if e.closed && e.counts.active+e.tasks+e.newWork.inFlight+e.upkeep.inFlight == 0 && !background.Closed(e.drained) {
		close(e.drained)
	}
	if CheckInvariants {
		e.check()
	}
	e.mu.Unlock()
}

// spawn runs task on a goroutine that closing waits for. The engine is not drained yet.
func (e *Engine) spawn(task func()) {
	e.tasks++
	go func() {
		growStack(0)
		task()
		e.lock()
		defer e.unlock()
		e.tasks--
	}()
}

// Shutdown closes the engine, and waits for that for as long as ctx lasts. The
// store stays open until no lease is valid: closing it may free their locks.
func (e *Engine) Shutdown(ctx context.Context) error {
	now := e.lock()
	if !e.closed {
		e.beginClosing(now)
		go e.finishClosing()
	}
	e.unlock()
	select {
	case <-e.finished:
	case <-ctx.Done():
		if !background.Closed(e.finished) {
			return ContextError(ctx)
		}
	}
	return e.closeErr
}

func (e *Engine) beginClosing(now life.Time) {
	e.closed = true
	e.endOpen()
	closed := line.Event{Kind: line.Cancelled, Details: line.Details{Err: ErrClosed}}
	for _, l := range e.lines {
		for l.Tail() != nil { // from the back, so that nobody moves up and sends a claim
			e.stepLine(l.Tail().Caller, now, closed)
		}
	}
	e.dropQueued(&e.newWork, now, life.Never, ErrClosed)
	for _, cl := range e.asking { // single attempts
		e.stepLine(cl.waiter, now, closed)
	}
	for _, cl := range e.timers.all() {
		e.stepClaim(cl, now, life.Event{Kind: life.Look}, line.Details{})
		for _, lease := range cl.leases {
			lease.end(ErrClosed)
		}
	}
}

func (e *Engine) finishClosing() {
	<-e.drained
	e.lock()
	e.timers.alarm.stop()
	e.recovery.alarm.stop()
	e.unlock()
	e.closeErr = e.store.Close()
	e.reporter.flush()
	close(e.finished)
}
