// Package core is the engine behind package dibs. One Do goes through it in this
// order: acquire.go, line.go, claim.go, package life, and lease.go.
//
// One mutex guards it all, and is never held across I/O or users' code. Methods
// with lower-case names expect it held, unless they say otherwise.
package core

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/batch"
)

// Config is what an Engine is made from.
type Config struct {
	Host      string
	Logger    *slog.Logger // may be nil
	Observers []func(context.Context, Report)

	// Busy makes the error for a lock that is taken. holder may be nil.
	Busy func(name string, holder *driver.Entry) error
}

// Engine is one client's locks.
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
	drained  chan struct{} // closed once closing and no longer active
	finished chan struct{} // closed once the store is
	closeErr error

	mu        sync.Mutex
	closed    bool
	lines     map[string]*line  // by name, while someone waits
	asking    map[string]*claim // by ID, from its first call until it has no waiter
	watches   map[string]*watch // by name
	arrivals  uint64
	lastTerms *Terms // callers ask on the same terms time and again
	timers    timers
	renewer   renewer
	recovery  recovery
	newWork   limiter // first attempts and queries
	upkeep    limiter // calls for claims that the store already has

	briefFrom life.Time // when a first call may next be brief

	active   int // claims and calls that use the store
	held     int // claims that hold their lock
	overdue  int // claims that wait for a renewal
	retrying int // claims whose removal failed
}

// New returns an engine on the store that attach gives it.
func New(config Config, attach func(driver.Listener) (driver.Driver, error)) (_ *Engine, err error) {
	e := &Engine{
		config:   config,
		id:       driver.NewClientID(),
		epoch:    time.Now().Add(-time.Second), // so that no life.Time is zero
		reporter: newReporter(config),
		drained:  make(chan struct{}),
		finished: make(chan struct{}),
		lines:    map[string]*line{},
		asking:   map[string]*claim{},
		watches:  map[string]*watch{},
		newWork:  limiter{limit: maxInFlight},
		upkeep:   limiter{limit: maxInFlight},
	}
	e.leavers = batch.New(1, 128, e.dismiss)
	if e.store, err = attach(listener{e}); err != nil {
		return nil, err
	}
	e.open, e.endOpen = context.WithCancel(context.Background())
	e.mu.Lock() // the driver may be signalling already
	defer e.mu.Unlock()
	e.can = e.store.Capabilities()
	e.recovery.attach(e.store)
	return e, nil
}

// now needs no mutex.
func (e *Engine) now() life.Time { return time.Since(e.epoch) }

// Shutdown closes the engine, and waits for that for as long as ctx lasts. The
// store stays open until no lease is valid: closing it may free their locks.
func (e *Engine) Shutdown(ctx context.Context) error {
	e.mu.Lock()
	if !e.closed {
		e.beginClosing()
		go e.finishClosing()
	}
	e.mu.Unlock()
	select {
	case <-e.finished:
	case <-ctx.Done():
		if !isClosed(e.finished) {
			return ContextError(ctx)
		}
	}
	return e.closeErr
}

func (e *Engine) beginClosing() {
	e.active++
	defer e.retire()
	e.closed = true
	e.endOpen()
	now := e.now()
	for _, l := range e.lines {
		for l.tail != nil {
			e.fail(l.tail, now, ErrClosed)
		}
	}
	e.dropQueued(&e.newWork, life.Never, ErrClosed)
	for _, cl := range e.asking {
		e.fail(cl.waiter, now, ErrClosed)
	}
	for _, cl := range e.timers.all() {
		e.step(cl, now, life.Event{Kind: life.Look})
		for _, lease := range cl.leases {
			lease.end(ErrClosed)
		}
	}
}

// finishClosing takes the mutex itself.
func (e *Engine) finishClosing() {
	<-e.drained
	e.mu.Lock()
	e.timers.stop()
	e.recovery.stop()
	e.mu.Unlock()
	e.closeErr = e.store.Close()
	e.reporter.flush()
	close(e.finished)
}

// spawn runs work, with the mutex, on a goroutine that closing waits for. The
// engine is open or still active.
func (e *Engine) spawn(work func()) {
	e.active++
	go func() {
		growStack(0)
		e.mu.Lock()
		work()
		e.retire()
		e.mu.Unlock()
	}()
}

// growStack makes room for a store's client library in one step, while there are no
// frames to copy. Growing on the way down took a fifth of a single caller's time.
//
//go:noinline
func growStack(i int) byte {
	var room [10 << 10]byte
	return room[i]
}

// retire undoes one increment of active.
func (e *Engine) retire() {
	e.active--
	if e.active == 0 && e.closed && !isClosed(e.drained) {
		close(e.drained)
	}
}

// listener takes a driver's signals.
type listener struct{ *Engine }

func (l listener) ID() string { return l.id }

func (l listener) Granted(h driver.HandOff) {
	l.signal(h.ID, life.Event{Kind: life.HandedOff, Token: h.Token, Sent: life.Time(h.Sent) * time.Microsecond})
}

func (l listener) Wake(id string) { l.signal(id, life.Event{Kind: life.Woken}) }

func (l listener) signal(id string, event life.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if cl := l.asking[id]; cl != nil {
		l.step(cl, l.now(), event)
	}
}

func (l listener) Dropped(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.IndexFunc(l.timers.claims, func(cl *claim) bool { return cl.id == id }); i >= 0 {
		l.step(l.timers.claims[i], l.now(), life.Event{Kind: life.Missing})
	}
}

func (l listener) WakeAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	for _, cl := range l.asking {
		l.step(cl, now, life.Event{Kind: life.Woken})
	}
}
