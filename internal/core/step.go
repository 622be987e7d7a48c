package core

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// A step runs under a ticket and leaves it valid. It first takes a shared helper lock, and then confirms the
// ticket. Whoever ends the ticket does so first, and then waits for that helper lock to be free. So
// one of them always sees the other, and the lock is not handed on under a step.

// stepsTimeout is how long the lock of a released ticket lasts if its releaser dies. It is the
// default TTL, within which a step ends by itself.
const stepsTimeout = 15 * time.Second

func stepsOf(d Detached) string { return driver.HelperName("steps", d.ID) }

// awaitSteps returns once no step runs under d, which has ended. It calls waiting each time that it finds one.
func (e *Engine) awaitSteps(ctx context.Context, d Detached, waiting func()) error {
	var seen time.Time
	for ; ; background.Sleep(ctx, watchInterval/4) {
		status, err := fetch(ctx, e, &e.upkeep, func(ctx context.Context) (driver.Status, error) { return e.store.Inspect(ctx, stepsOf(d)) })
		switch {
		case driver.Refused(err): // a user that may use only some names has no steps
			return nil
		case err != nil && (time.Since(seen) > stepsTimeout || !errors.Is(err, driver.ErrUnavailable) || ctx.Err() != nil):
			return err
		case err == nil && len(status.Holders) == 0:
			return nil
		}
		if err == nil {
			seen = time.Now()
			waiting()
		}
	}
}

// Step is work under one of a ticket's locks. It keeps that for a TTL at a time, as a lease would.
type Step struct {
	Detached

	engine *Engine
	helper *Lease
	ttl    time.Duration
	trust  time.Duration // how long an extension counts: a store that forgets the ticket grants again after its recovery
	ctx    context.Context
	end    context.CancelCauseFunc
	done   chan struct{} // closed when it has stopped extending

	mu        sync.Mutex
	confirmed time.Time // when the last extension that succeeded was sent
}

// BeginStep confirms that d holds its lock. The caller must End the step.
func (e *Engine) BeginStep(ctx context.Context, d Detached, asked Settings) (*Step, error) {
	if err := e.releaseFormerID(ctx, d); err != nil {
		return nil, err
	}
	own := Hidden(Terms{Mode: driver.Shared, TTL: asked.TTL, PID: asked.PID, Renewed: true})
	own.Wait = asked.Wait
	helper, err := e.Acquire(ctx, stepsOf(d), own)
	if err != nil {
		return nil, err
	}
	s := &Step{Detached: d, engine: e, helper: helper, ttl: asked.TTL, done: make(chan struct{})}
	s.From, s.trust = "", min(s.ttl, cmp.Or(e.can.Recovery, s.ttl))
	s.ctx, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := s.confirm(ctx); err != nil {
		s.end(err)
		_ = helper.Release()
		return nil, e.withHolder(ctx, d.Name, err)
	}
	context.AfterFunc(helper.Context(), func() { s.end(lostError(d.Name, "could not be renewed in time")) })
	go s.keep()
	return s, nil
}

// confirm is the first extension, after which the token is known.
func (s *Step) confirm(ctx context.Context) error {
	status, err := s.engine.Inspect(ctx, s.Name)
	if err != nil {
		return err
	}
	holder := holderIn(status, s.ID)
	if holder.ID == "" {
		return s.engine.notFound(ctx, s.Detached)
	}
	s.Token = s.tokenOf(holder)
	return s.Extend(ctx)
}

// tokenOf returns the token that the holder had as a lease.
func (d Detached) tokenOf(holder driver.Entry) int64 {
	if holder.Token == 0 {
		return 0
	}
	return driver.ClientToken(holder.Token, max(holder.Turn, d.turn))
}

func (s *Step) keep() {
	defer close(s.done)
	for failures := 0; ; {
		pause := time.Until(s.confirmedAt().Add(s.trust / 3))
		if failures > 0 {
			pause = min(BackOff(failures-1), s.trust/10)
		}
		if !background.Sleep(s.ctx, pause) {
			return
		}
		if failures++; s.Extend(s.ctx) == nil {
			failures = 0
		}
	}
}

// Extend keeps the lock for at least a TTL from now.
func (s *Step) Extend(ctx context.Context) error {
	sent := time.Now()
	err := s.engine.transferDetached(ctx, s.Detached, s.ID, s.ttl)
	if errors.Is(err, ErrLost) {
		s.end(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && sent.After(s.confirmed) {
		s.confirmed = sent
	}
	return err
}

func (s *Step) confirmedAt() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.confirmed
}

// ValidUntil returns the time up to which the lock is surely held, and its releaser would wait.
func (s *Step) ValidUntil() time.Time {
	kept, awaited := s.confirmedAt().Add(life.Validity(s.trust)), s.helper.ValidUntil()
	if awaited.Before(kept) {
		return awaited
	}
	return kept
}

// Context returns a context that ends when the ticket does.
func (s *Step) Context() context.Context { return s.ctx }

// End leaves the ticket at least a TTL for its next step. It returns ErrLost if the ticket has ended.
func (s *Step) End() error {
	lost := context.Cause(s.ctx)
	s.end(nil)
	<-s.done
	if lost == nil {
		lost = lossIn(s.Extend(context.Background()))
	}
	_ = s.helper.Release()
	return lost
}
