package core

import (
	"slices"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
)

// listener is the engine as a driver.Listener.
type listener struct{ *Engine }

// EngineOf returns the engine that gave a backend its listener. The command reaches its client's that way.
func EngineOf(l driver.Listener) *Engine { return l.(listener).Engine }

func (l listener) ID() string { return l.id }

func (l listener) Granted(h driver.HandOff) {
	l.signal(h.ID, life.Event{Kind: life.HandedOff, Token: h.Token, Sent: life.Time(h.Sent) * time.Microsecond})
}

func (l listener) Wake(id string) { l.signal(id, life.Event{Kind: life.Woken}) }

func (l listener) signal(id string, event life.Event) {
	now := l.lock()
	defer l.unlock()
	if cl := l.asking[id]; cl != nil {
		l.stepClaim(cl, now, event, line.Details{})
	}
}

func (l listener) WakeAll() {
	now := l.lock()
	defer l.unlock()
	for _, cl := range l.asking {
		l.drive(cl, now, life.Event{Kind: life.Woken})
	}
}

func (l listener) Dropped(id string) {
	now := l.lock()
	defer l.unlock()
	if i := slices.IndexFunc(l.timers.claims, func(cl *claim) bool { return cl.id == id }); i >= 0 {
		l.stepClaim(l.timers.claims[i], now, life.Event{Kind: life.Missing}, line.Details{})
	}
}

func (l listener) Recovering(left time.Duration) {
	now := l.lock()
	defer l.unlock()
	l.restoreAll(now, left)
}

func (l listener) Disconnected() {
	now := l.lock()
	defer l.unlock()
	l.recovery.disconnectedAt = now
	l.checkBy(now, now)
}
