package cli

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

// resumeFlags make run or hold work under a ticket, in place of a name.
type resumeFlags struct {
	ticketText string
	keep       bool
}

func (j *job) addResumeFlags() {
	j.set.StringVar(&j.ticketText, "resume", "", "take over the lock of this `TICKET`, in place of NAME; - reads stdin's first line")
	j.set.BoolVar(&j.keep, "keep", false, "with --resume: leave the ticket valid afterwards, whatever the exit status")
}

func (j *job) resumes() bool { return j.set.Changed("resume") || j.keep }

// checkResume checks the flags, and reads the ticket.
func (j *job) checkResume() (err error) {
	for _, flag := range []string{"shared", "exclusive", "limit", "weight", "priority", "and", "or", "supersede"} {
		if j.set.Changed(flag) {
			return usagef("a ticket has its own names and mode, and does not wait, so --resume does not go with --%s", flag)
		}
	}
	switch {
	case !j.set.Changed("resume"):
		return usagef("--keep leaves a ticket valid, so it needs --resume")
	case j.keep && j.set.Changed("label"):
		return usagef("--keep leaves the ticket as it is, so it does not go with --label")
	case supervise.IsRenewer(): // its stdin is not the user's
		return nil
	}
	if j.ticketText, err = readTicket(j.cmd, j.ticketText); err != nil {
		return err
	}
	_, err = parseTicket(j.ticketText)
	return err
}

// resume does the job's work under its ticket.
func (j *job) resume(ctx context.Context) error {
	t, err := parseTicket(cmp.Or(j.runner.Secrets.Ticket, j.ticketText))
	if err != nil {
		return err
	}
	if j.names = t.Names(); j.keep {
		return j.runStep(ctx, t)
	}
	if err := checkNotInStep(t); err != nil {
		return err
	}
	leases, err := j.client.resume(ctx, t, j.label)
	if err != nil {
		return err
	}
	err = j.execute(locksOf(leases))
	for _, lease := range leases {
		if lost := lease.Release(ctx); errors.Is(lost, dibs.ErrLost) {
			err = errors.Join(err, lost)
		}
	}
	return err
}

func (j *job) runStep(ctx context.Context, t ticket) (err error) {
	var locks []heldLock
	for _, detached := range t {
		step, failed := j.client.beginStep(ctx, detached)
		if failed != nil {
			return failed
		}
		defer func() { err = errors.Join(err, step.End()) }()
		h := holder{id: step.ID, token: strconv.FormatInt(step.Token, 10), weight: 1, step: true}
		locks = append(locks, heldLock{step.Name, step, h})
	}
	return j.execute(locks)
}
