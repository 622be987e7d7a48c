package supervise

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"
)

const (
	second = time.Second
	never  = time.Hour
)

// fake plays a lease and a group that only KILL ends, on a clock of its own.
type fake struct {
	granted    time.Duration // what each renewal leaves, a third of that apart
	renewUntil time.Duration
	brokenAt   time.Duration

	origin  time.Time
	now     time.Duration
	signals []string
}

var errBroken = errors.New("broken")

func (s *fake) ValidUntil() time.Time {
	return s.origin.Add(min(s.now, s.renewUntil).Truncate(s.granted/3) + s.granted)
}

func (s *fake) Context() context.Context {
	if s.now < s.brokenAt {
		return context.Background()
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(errBroken)
	return ctx
}

func (s *fake) Extend(context.Context) error { return nil }

func (s *fake) note(sig string)   { s.signals = append(s.signals, sig+" "+s.now.String()) }
func (s *fake) terminateCommand() { s.note("TERM") }
func (s *fake) terminateRest()    { s.note("TERM to the rest") }
func (s *fake) kill()             { s.note("KILL") }
func (s *fake) alive() bool       { return true }

// run patrols as an owner would, for at most a minute.
func (s *fake) run(w *watchdog) {
	w.Lease, w.group = s, s
	for s.now < time.Minute {
		pause, over := w.check(s.origin.Add(s.now))
		if over {
			return
		}
		if s.now < s.brokenAt {
			pause = min(pause, s.brokenAt-s.now)
		}
		s.now += pause
	}
}

func TestTheGroupIsEndedBeforeTheLeaseIs(t *testing.T) { // G6
	origin := time.Now()
	for name, c := range map[string]struct {
		fake     fake
		watchdog watchdog
		want     []string
		lost     error
	}{
		"renewed": {
			fake:     fake{granted: 15 * second, renewUntil: never, brokenAt: never},
			watchdog: watchdog{RunOptions: RunOptions{Grace: 7500 * time.Millisecond}},
		},
		"cut off": {
			fake:     fake{granted: 15 * second, renewUntil: 10 * second, brokenAt: never},
			watchdog: watchdog{RunOptions: RunOptions{Grace: 5 * second}},
			want:     []string{"TERM 20s", "KILL 25s"}, lost: errNotRenewed,
		},
		"granted less than the grace": {
			fake:     fake{granted: 6 * second, renewUntil: 10 * second, brokenAt: never},
			watchdog: watchdog{RunOptions: RunOptions{Grace: 20 * second}},
			want:     []string{"TERM 13s", "KILL 16s"}, lost: errNotRenewed,
		},
		"with the default grace": {
			fake:     fake{granted: 6 * second, brokenAt: never},
			watchdog: watchdog{RunOptions: RunOptions{Grace: DefaultGrace}},
			want:     []string{"TERM 4s", "KILL 6s"}, lost: errNotRenewed,
		},
		"at its limit": {
			fake:     fake{granted: 15 * second, renewUntil: never, brokenAt: never},
			watchdog: watchdog{RunOptions: RunOptions{Grace: 2 * second, MaxHoldEnd: origin.Add(32 * second)}},
			want:     []string{"TERM 30s", "KILL 32s"}, lost: ErrMaxHold,
		},
		"at a limit shorter than the TTL": {
			fake:     fake{granted: 15 * second, renewUntil: never, brokenAt: never},
			watchdog: watchdog{RunOptions: RunOptions{Grace: DefaultGrace, MaxHoldEnd: origin.Add(3 * second)}},
			want:     []string{"TERM 2s", "KILL 3s"}, lost: ErrMaxHold,
		},
		"cut off long before its limit": {
			fake:     fake{granted: 15 * second, renewUntil: 10 * second, brokenAt: never},
			watchdog: watchdog{RunOptions: RunOptions{Grace: 5 * second, MaxHoldEnd: origin.Add(never)}},
			want:     []string{"TERM 20s", "KILL 25s"}, lost: errNotRenewed,
		},
		"broken": {
			fake:     fake{granted: 15 * second, renewUntil: never, brokenAt: 6 * second},
			watchdog: watchdog{RunOptions: RunOptions{Grace: 2 * second}},
			want:     []string{"TERM 6s", "KILL 8s"}, lost: errBroken,
		},
		"broken while stopped": {
			fake:     fake{granted: 15 * second, renewUntil: never, brokenAt: 6 * second},
			watchdog: watchdog{RunOptions: RunOptions{Grace: 2 * second}, stopped: true},
			want:     []string{"KILL 6s"}, lost: errBroken,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.fake.origin = origin
			c.fake.run(&c.watchdog)
			if !slices.Equal(c.fake.signals, c.want) || !errors.Is(c.watchdog.outcome.Lost, c.lost) {
				t.Errorf("got %v and %v, want %v and %v", c.fake.signals, c.watchdog.outcome.Lost, c.want, c.lost)
			}
		})
	}
}

func TestOnlyAnInterruptedCommandHasItsLeftoversEnded(t *testing.T) {
	for interrupted, want := range map[bool][]string{false: nil, true: {"TERM to the rest 0s", "KILL 2s"}} {
		s := &fake{granted: 15 * second, renewUntil: never, brokenAt: never, origin: time.Now()}
		w := &watchdog{RunOptions: RunOptions{Lease: s, Grace: 2 * second}, group: s}
		w.check(s.origin)
		w.onExit(s.origin, 3, interrupted)
		s.run(w)
		if !slices.Equal(s.signals, want) || w.outcome != (Outcome{Status: 3}) {
			t.Errorf("interrupted %v: got %v and %+v, want %v", interrupted, s.signals, w.outcome, want)
		}
	}
}

func TestAfterALossTheCommandAndItsLeftoversShareOneGrace(t *testing.T) { // G6
	s := &fake{granted: 15 * second, renewUntil: never, origin: time.Now()}
	w := &watchdog{RunOptions: RunOptions{Lease: s, Grace: 2 * second}, group: s}
	w.validUntil, w.leaseLength = s.origin.Add(s.granted), s.granted
	w.check(s.origin)
	s.now = second
	w.onExit(s.origin.Add(s.now), 0, false)
	s.run(w)
	if want := []string{"TERM 0s", "TERM to the rest 1s", "KILL 2s"}; !slices.Equal(s.signals, want) {
		t.Errorf("got %v, want %v", s.signals, want)
	}
}
