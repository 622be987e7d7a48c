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
// would get TERM. It returns when done is closed, or where a command would get KILL. No signal ends it but SIGKILL.
func (r *Runner) Hold(opts RunOptions, done <-chan struct{}, tell func(Validity)) Outcome {
	r.shield()
	w := watchdog{RunOptions: opts, group: otherProcess{}}
	var told Validity
	for {
		pause, _ := w.check(time.Now())
		if told.Lost == nil && (w.outcome.Lost != nil || w.validUntil.Sub(told.Until) > minRenewal) {
			told = Validity{w.deadline(), w.grace(), w.outcome.Lost}
			tell(told)
		}
		if !w.killedAt.IsZero() {
			return w.outcome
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
