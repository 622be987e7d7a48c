package supervise

import "time"

// Validity is how long a caller of Hold can rely on its lock.
type Validity struct {
	Until time.Time
	Grace time.Duration // how long before that it hears of a loss
	Lost  error         // why it has to stop, or nil
}

// minRenewal sets a renewal apart from the noise in the reading of a lease.
const minRenewal = 10 * time.Millisecond

// Hold is Run for work in another process, which it cannot end. It calls tell at once, after each renewal, and where a command
// would get TERM. It returns when done is closed, or after a loss when the time that it has promised is over. No signal ends it but SIGKILL.
func (r *Runner) Hold(opts RunOptions, done <-chan struct{}, tell func(Validity)) Outcome {
	r.shield()
	w := watchdog{RunOptions: opts, group: otherProcess{}}
	var promised time.Time
	for toldLost := false; ; {
		now := time.Now()
		pause, _ := w.check(now)
		switch lost := w.outcome.Lost; {
		case toldLost && now.After(promised):
			return w.outcome
		case !toldLost && lost != nil:
			toldLost = true
			tell(Validity{w.deadline(), w.grace(), lost})
		case !toldLost && w.validUntil.Sub(promised) > minRenewal:
			promised = w.validUntil
			tell(Validity{promised, w.grace(), nil})
		}
		select {
		case <-done:
			return w.outcome
		case <-w.leaseEnded():
		case <-time.After(min(pause, max(w.leaseLength/32, minPoll))): // the caller's own timer waits for news of a renewal
		}
	}
}

// otherProcess is a group that no signal reaches.
type otherProcess struct{}

func (otherProcess) terminateCommand() {}
func (otherProcess) terminateRest()    {}
func (otherProcess) kill()             {}
func (otherProcess) alive() bool       { return true }
