package sqlstore

import (
	"context"
	"database/sql"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// SignalLocks carry hand-offs in a database that has no notifications, but has named locks that
// belong to a connection. A client holds one for each of its claims, and releases it after the
// claim. The waiter behind that claim blocks on it.
//
// They are only signals. A waiter whose blocker has none polls.
type SignalLocks interface {
	// Change takes and releases signal locks, in that order. It waits for none.
	Change(SignalChange) Statement

	// IfTaken selects a claim's ID if its signal lock is taken, and otherwise the empty text.
	IfTaken(id string) string

	// Await waits for the blocker's signal lock to be free, until timeout. It then returns the
	// waiter's token if the waiter holds its lock and its Receipt is taken, and otherwise 0.
	Await(ctx context.Context, db Session, blocker string, timeout time.Duration, waiter driver.Request) (token int64, err error)
}

// SignalChange names signal locks.
type SignalChange struct{ Take, Release []string }

// Receipt names a signal lock that a client takes once its hand-off is committed. A read can show
// a commit that is not yet durable, so a waiter that finds no receipt has to confirm its grant.
func Receipt(id string, sent int64) string { return id + strconv.FormatInt(sent, 10) }

const (
	// A claim that found its lock free gets a signal lock once it has held that for signalDelay, so
	// that short holds cost nothing. It leaves most of maxSignalLocks to those that have had to wait.
	signalDelay                    = 25 * time.Millisecond
	maxUncontended, maxSignalLocks = 64, 256

	receiptTTL = 100 * time.Millisecond

	// poolCheck is how soon an application gets the connection back that it turns out to need.
	poolCheck = 100 * time.Millisecond

	// A server may refuse signal locks for good, as some clusters do.
	minSignalPause, maxSignalPause = time.Second, 10 * time.Minute
)

// signalLocks is a client's signal locks, which are all on its kept connection. Its methods do
// nothing if it is nil.
type signalLocks struct {
	work  atomic.Bool // the server has taken one
	timer *time.Timer // wakes keepSignalLocks

	mu     sync.Mutex
	wanted map[string]period
	taken  map[string]bool
	conn   *sql.Conn
	wakeAt time.Time // zero if the timer is not running
}

type period struct{ from, until time.Time }

// want asks for a signal lock after delay, and for ttl.
func (l *signalLocks) want(name string, delay, ttl time.Duration) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	switch p, known := l.wanted[name]; {
	case known:
		l.wanted[name] = period{p.from, now.Add(ttl)}
	case len(l.wanted) < maxUncontended || len(l.wanted) < maxSignalLocks && delay == 0:
		l.wanted[name] = period{now.Add(delay), now.Add(ttl)}
	default:
		return
	}
	if !l.taken[name] {
		l.wakeBy(now.Add(delay))
	}
}

// extend keeps a signal lock for ttl, unless it has been dropped.
func (l *signalLocks) extend(id string, ttl time.Duration) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if p, known := l.wanted[id]; known {
		l.wanted[id] = period{p.from, time.Now().Add(ttl)}
	}
}

// drop releases a claim's signal lock, after it has taken the receipt of successor, if that is not nil.
func (l *signalLocks) drop(id string, successor *Successor) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.wanted, id)
	if now := time.Now(); l.taken[id] {
		if successor != nil {
			l.wanted[Receipt(successor.ID, successor.Sent)] = period{now, now.Add(receiptTTL)}
		}
		l.wakeBy(now)
	}
}

func (l *signalLocks) wakeBy(at time.Time) {
	if l.wakeAt.IsZero() || at.Before(l.wakeAt) {
		l.wakeAt = at
		l.timer.Reset(time.Until(at))
	}
}

// along lets a fast path on the kept connection take or release its claim's signal lock in its own
// round trip. On another connection, send gets nil.
func (l *signalLocks) along(db Session, req driver.Request, wanted bool, send func(*SignalChange) (*Successor, error)) error {
	if l == nil || !l.isOn(db.conn) {
		_, err := send(nil)
		return err
	}
	l.mu.Lock()
	now := time.Now()
	if delete(l.wanted, req.ID); wanted {
		l.wanted[req.ID] = period{now, now.Add(req.PlaceTTL())}
	}
	l.mu.Unlock()
	return l.change(func(change SignalChange) (bool, error) {
		successor, err := send(&change)
		if successor != nil && err == nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			receipt := Receipt(successor.ID, successor.Sent)
			l.wanted[receipt], l.taken[receipt] = period{now, time.Now().Add(receiptTTL)}, true
		}
		return wanted || successor != nil, err
	})
}

func (l *signalLocks) isOn(conn *sql.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn == conn
}

func (l *signalLocks) noneTaken() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.taken) == 0
}

// due returns what has to change, and when there may next be something. The caller holds mu.
func (l *signalLocks) due() (change SignalChange, next time.Time) {
	now := time.Now()
	maps.DeleteFunc(l.wanted, func(_ string, p period) bool { return p.until.Before(now) })
	next = now.Add(time.Second) // what merely expires is in no hurry
	for name, p := range l.wanted {
		switch {
		case l.taken[name]:
		case !p.from.After(now):
			change.Take = append(change.Take, name)
		case p.from.Before(next):
			next = p.from
		}
	}
	for name := range l.taken {
		if _, wanted := l.wanted[name]; !wanted {
			change.Release = append(change.Release, name)
		}
	}
	return change, next
}

// change has send make what is due, and report whether it has made the releases too. The caller has the
// kept connection. A lock that is taken twice has to be released twice, so in doubt it counts as taken.
func (l *signalLocks) change(send func(SignalChange) (bool, error)) error {
	l.mu.Lock()
	change, _ := l.due()
	for _, name := range change.Take {
		l.taken[name] = true
	}
	l.mu.Unlock()
	if released, err := send(change); err != nil || !released {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range change.Release {
		delete(l.taken, name)
	}
	return nil
}

// moveTo notes that the kept connection is another, or none.
func (l *signalLocks) moveTo(conn *sql.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn, l.taken = conn, map[string]bool{}
	l.wakeBy(time.Now().Add(signalDelay))
}

// keepSignalLocks makes the changes that no fast path has taken along.
func (s *Store) keepSignalLocks() {
	l := s.signalLocks
	defer s.conns.giveUpKept(l.noneTaken)
	for pause := minSignalPause; ; {
		select {
		case <-s.open.Done():
			return
		case <-l.timer.C:
		}
		l.mu.Lock()
		change, next := l.due()
		idle, kept := len(l.wanted)+len(l.taken) == 0, l.conn != nil
		l.wakeAt = time.Time{}
		if !idle {
			l.wakeBy(next)
		}
		if kept && !s.conns.owned {
			l.wakeBy(time.Now().Add(poolCheck))
		}
		l.mu.Unlock()
		switch {
		case kept && (idle || !s.conns.owned && s.conns.Full()):
			s.conns.giveUpKept(l.noneTaken)
		case len(change.Take)+len(change.Release) == 0 || !kept && !s.conns.canLend():
		case s.changeSignalLocks() != nil:
			background.Sleep(s.open, pause)
			pause = min(2*pause, maxSignalPause)
		default:
			pause = minSignalPause
		}
	}
}

func (s *Store) changeSignalLocks() error {
	ctx, cancel := context.WithTimeout(s.open, driver.CallTimeout)
	defer cancel()
	return s.conns.useKept(ctx, func(conn *sql.Conn) error {
		err := s.signalLocks.change(func(change SignalChange) (bool, error) {
			return true, s.pool.With(conn).Send(ctx, s.dialect.SignalLocks.Change(change))
		})
		s.signalLocks.work.Store(err == nil)
		return err
	})
}
