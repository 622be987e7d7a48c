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

// scene plays a lease and a group that only KILL ends, on a clock of its own.
type scene struct {
	granted    time.Duration // what each renewal leaves, a third of that apart
	renewUntil time.Duration
	brokenAt   time.Duration

	epoch   time.Time
	now     time.Duration
	signals []string
}

var errBroken = errors.New("broken")

func (s *scene) ValidUntil() time.Time {
	return s.epoch.Add(min(s.now, s.renewUntil).Truncate(s.granted/3) + s.granted)
}

func (s *scene) Context() context.Context {
	if s.now < s.brokenAt {
		return context.Background()
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(errBroken)
	return ctx
}

func (s *scene) Extend(context.Context) error { return nil }

func (s *scene) note(sig string)   { s.signals = append(s.signals, sig+" "+s.now.String()) }
func (s *scene) terminateCommand() { s.note("TERM") }
func (s *scene) terminateRest()    { s.note("TERM to the rest") }
func (s *scene) kill()             { s.note("KILL") }
func (s *scene) alive() bool       { return true }

// play patrols as an owner would, for at most a minute.
func (s *scene) play(w *warden) {
	w.Lease, w.group = s, s
	for s.now < time.Minute {
		pause, over := w.patrol(s.epoch.Add(s.now))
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
	epoch := time.Now()
	for name, c := range map[string]struct {
		scene  scene
		warden warden
		want   []string
		lost   error
	}{
		"renewed": {
			scene:  scene{granted: 15 * second, renewUntil: never, brokenAt: never},
			warden: warden{Terms: Terms{Grace: 7500 * time.Millisecond}},
		},
		"cut off": {
			scene:  scene{granted: 15 * second, renewUntil: 10 * second, brokenAt: never},
			warden: warden{Terms: Terms{Grace: 5 * second}},
			want:   []string{"TERM 20s", "KILL 25s"}, lost: errNotRenewed,
		},
		"granted less than the grace": {
			scene:  scene{granted: 6 * second, renewUntil: 10 * second, brokenAt: never},
			warden: warden{Terms: Terms{Grace: 20 * second}},
			want:   []string{"TERM 13s", "KILL 16s"}, lost: errNotRenewed,
		},
		"with the default grace": {
			scene:  scene{granted: 6 * second, brokenAt: never},
			warden: warden{Terms: Terms{Grace: DefaultGrace}},
			want:   []string{"TERM 4s", "KILL 6s"}, lost: errNotRenewed,
		},
		"at its limit": {
			scene:  scene{granted: 15 * second, renewUntil: never, brokenAt: never},
			warden: warden{Terms: Terms{Grace: 2 * second, Limit: epoch.Add(32 * second)}},
			want:   []string{"TERM 30s", "KILL 32s"}, lost: ErrOverheld,
		},
		"at a limit shorter than the TTL": {
			scene:  scene{granted: 15 * second, renewUntil: never, brokenAt: never},
			warden: warden{Terms: Terms{Grace: DefaultGrace, Limit: epoch.Add(3 * second)}},
			want:   []string{"TERM 2s", "KILL 3s"}, lost: ErrOverheld,
		},
		"cut off long before its limit": {
			scene:  scene{granted: 15 * second, renewUntil: 10 * second, brokenAt: never},
			warden: warden{Terms: Terms{Grace: 5 * second, Limit: epoch.Add(never)}},
			want:   []string{"TERM 20s", "KILL 25s"}, lost: errNotRenewed,
		},
		"broken": {
			scene:  scene{granted: 15 * second, renewUntil: never, brokenAt: 6 * second},
			warden: warden{Terms: Terms{Grace: 2 * second}},
			want:   []string{"TERM 6s", "KILL 8s"}, lost: errBroken,
		},
		"broken while stopped": {
			scene:  scene{granted: 15 * second, renewUntil: never, brokenAt: 6 * second},
			warden: warden{Terms: Terms{Grace: 2 * second}, stopped: true},
			want:   []string{"KILL 6s"}, lost: errBroken,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.scene.epoch = epoch
			c.scene.play(&c.warden)
			if !slices.Equal(c.scene.signals, c.want) || !errors.Is(c.warden.outcome.Lost, c.lost) {
				t.Errorf("got %v and %v, want %v and %v", c.scene.signals, c.warden.outcome.Lost, c.want, c.lost)
			}
		})
	}
}

func TestOnlyAnInterruptedCommandHasItsLeftoversEnded(t *testing.T) {
	for interrupted, want := range map[bool][]string{false: nil, true: {"TERM to the rest 0s", "KILL 2s"}} {
		s := &scene{granted: 15 * second, renewUntil: never, brokenAt: never, epoch: time.Now()}
		w := &warden{Terms: Terms{Lease: s, Grace: 2 * second}, group: s}
		w.patrol(s.epoch)
		w.noteExit(s.epoch, 3, interrupted)
		s.play(w)
		if !slices.Equal(s.signals, want) || w.outcome != (Outcome{Status: 3}) {
			t.Errorf("interrupted %v: got %v and %+v, want %v", interrupted, s.signals, w.outcome, want)
		}
	}
}

func TestAfterALossTheCommandAndItsLeftoversShareOneGrace(t *testing.T) { // G6
	s := &scene{granted: 15 * second, renewUntil: never, epoch: time.Now()}
	w := &warden{Terms: Terms{Lease: s, Grace: 2 * second}, group: s}
	w.validUntil, w.span = s.epoch.Add(s.granted), s.granted
	w.patrol(s.epoch)
	s.now = second
	w.noteExit(s.epoch.Add(s.now), 0, false)
	s.play(w)
	if want := []string{"TERM 0s", "TERM to the rest 1s", "KILL 2s"}; !slices.Equal(s.signals, want) {
		t.Errorf("got %v, want %v", s.signals, want)
	}
}
