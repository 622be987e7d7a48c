package core

import (
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
)

// Forever is the Settings.Wait that only a context bounds.
const Forever = life.Never

// Terms is what a claim asks for.
type Terms = line.Terms

// Settings is the options of one acquisition.
type Settings struct {
	Terms
	Wait    time.Duration
	Reenter bool

	// These need the engine's Recipe.
	Priority    int
	HasPriority bool
	Weight      int // how many permits, or 0

	Zone     *time.Location // of OncePer's periods
	NextTick time.Time      // see WithNextTick
	Dropped  func(error)    // see WithDropped

	resumes string // the ID of the detached holder to take over from
	single  bool   // it makes one attempt, so Wait only bounds a recovery
	hidden  bool   // it is dibs's own lock, of which users' code does not hear
	call    *Call  // the user's call, if a recipe makes this one for it
}

// Hidden returns the settings for a lock of dibs's own. Its caller waits for ever.
func Hidden(terms Terms) Settings { return Settings{Terms: terms, Wait: Forever, hidden: true} }

func (s Settings) waits() bool { return s.Wait != 0 && !s.single }

// Option changes Settings. Package dibs shows it as its own, so that the command and the
// schedulers' adapters can make options that users cannot.
type Option struct {
	apply func(Settings) (Settings, error)
}

// NewOption returns the option that calls apply.
func NewOption(apply func(Settings) (Settings, error)) Option { return Option{apply} }

// Apply returns s with the option. The zero Option changes nothing.
func (o Option) Apply(s Settings) (Settings, error) {
	if o.apply == nil {
		return s, nil
	}
	return o.apply(s)
}

// WithNextTick tells OnceAt when its tick's period ends, for the key's history.
func WithNextTick(next time.Time) Option {
	return Option{func(s Settings) (Settings, error) {
		s.NextTick = next
		return s, nil
	}}
}

// WithDropped marks a call as a scheduler's tick. dropped is told if the tick is skipped,
// and there is reason to think that no other host runs it.
func WithDropped(dropped func(why error)) Option {
	return Option{func(s Settings) (Settings, error) {
		s.Dropped = dropped
		return s, nil
	}}
}

// WithPID sets the pid that operators see. The process in which the command holds a
// lock is not the one that its users know.
func WithPID(pid int) Option {
	return Option{func(s Settings) (Settings, error) {
		s.PID = pid
		return s, nil
	}}
}
