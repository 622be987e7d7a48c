package dibs_test

import (
	"context"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/core"
)

// step begins a step under a ticket, as dibs run --keep does, on a client of its own.
func (f fixture) step(ticket dibs.Ticket, ttl time.Duration) (*core.Step, *link) {
	f.Helper()
	_, link := f.client()
	parsed, err := core.ParseTicket(string(ticket))
	f.want(err, nil)
	step, err := core.EngineOf(link.Listener).BeginStep(bg, parsed[0], core.Settings{Terms: core.Terms{TTL: ttl}, Wait: core.Forever})
	f.want(err, nil)
	return step, link
}

func TestAStepKeepsItsTicketAndHasItsLeasesToken(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		first := f.acquire(c, "n")
		var lease *dibs.Lease
		passed := start(func() (err error) {
			lease, err = c.Acquire(bg, "n")
			return err
		})
		f.release(first)
		f.want(<-passed, nil)
		ticket := f.detach(lease, time.Second)

		step, _ := f.step(ticket, ttl)
		if step.Token != lease.Token() || step.Token != first.Token()+1 {
			f.Errorf("the token is %d, after %d and %d", step.Token, first.Token(), lease.Token())
		}
		for range 600 {
			if time.Sleep(time.Second); time.Until(step.ValidUntil()) < ttl/2 {
				f.Fatalf("it is valid for %v", time.Until(step.ValidUntil()))
			}
		}
		f.want(step.End(), nil)
		time.Sleep(ttl - time.Second)
		f.want(c.ReleaseTicket(bg, ticket), nil)
	})
}

func TestG1_ATicketsLockIsNotHandedOnUnderAStep(t *testing.T) {
	for how, end := range map[string]func(*dibs.Client, dibs.Ticket) error{
		"released": func(c *dibs.Client, ticket dibs.Ticket) error { return c.ReleaseTicket(bg, ticket) },
		"resumed": func(c *dibs.Client, ticket dibs.Ticket) error {
			lease, err := c.Resume(bg, ticket, dibs.WithMaxHold(time.Second), dibs.WithoutRenewal())
			if err != nil {
				return err
			}
			return lease.Release(bg)
		},
	} {
		for _, cutOff := range []bool{false, true} {
			t.Run(how+map[bool]string{true: " while the step is cut off"}[cutOff], func(t *testing.T) {
				inBubble(t, func(f fixture) {
					c, _ := f.client()
					ticket := f.detach(f.acquire(c, "n"), month)
					step, link := f.step(ticket, 10*ttl)
					link.down.Store(cutOff)
					ended := start(func() error { return end(c, ticket) })
					next := start(func() error { return c.Do(bg, "n", nothing) })

					for time.Until(step.ValidUntil()) > 0 && len(ended)+len(next) == 0 {
						time.Sleep(100 * time.Millisecond)
					}
					if len(ended)+len(next) > 0 {
						f.Fatalf("the step was valid for %v more", time.Until(step.ValidUntil()))
					}
					time.Sleep(time.Second)
					f.want(step.End(), dibs.ErrLost)
					f.want(<-ended, nil)
					f.want(<-next, nil)
				})
			})
		}
	}
}

func TestAReleaseThatIsGivenUpLeavesAStepItsTime(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		ticket := f.detach(f.acquire(c, "n"), month)
		step, link := f.step(ticket, ttl)
		link.down.Store(true)
		ctx, cancel := context.WithTimeout(bg, time.Millisecond)
		defer cancel()
		f.want(c.ReleaseTicket(ctx, ticket), nil)
		f.release(f.acquire(c, "n"))
		if left := time.Until(step.ValidUntil()); left > 0 {
			f.Errorf("the step is valid for %v more", left)
		}
		_ = step.End()
	})
}

func TestAStepEndsWithinTheRecoveryOfAStoreThatForgotItsTicket(t *testing.T) {
	withForgetfulStore(t, func(f forgetful) {
		failOver := f.lagBehind()
		c, _ := f.client()
		step, _ := f.step(f.detach(f.acquire(c, "n"), month), 10*ttl)
		failOver()
		began := time.Now()
		<-step.Context().Done()
		if took := time.Since(began); took > recoveryTime/2 || step.ValidUntil().After(began.Add(recoveryTime)) {
			f.Errorf("it heard after %v, and was valid for %v", took, step.ValidUntil().Sub(began))
		}
		f.want(step.End(), dibs.ErrLost)
	})
}

func TestAReleaseStopsWaitingForAStepWhenTheStoreIsGone(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		ticket := f.detach(f.acquire(c, "n"), month)
		step, _ := f.step(ticket, ttl)
		released := start(func() error { return c.ReleaseTicket(bg, ticket) })
		link.down.Store(true)
		if time.Sleep(2 * ttl); len(released) == 0 {
			f.Error("it is still waiting")
		}
		link.down.Store(false)
		f.want(step.End(), dibs.ErrLost)
	})
}

func TestAResumedLeaseHasItsLimitsOnTime(t *testing.T) {
	for _, limit := range []dibs.Option{dibs.WithMaxHold(ttl), dibs.WithoutRenewal()} {
		inBubble(t, func(f fixture) {
			c, _ := f.client()
			lease, err := c.Resume(bg, f.detach(f.acquire(c, "n"), month), limit)
			f.want(err, nil)
			time.Sleep(ttl - time.Second)
			f.want(lease.Context().Err(), nil)
			time.Sleep(2 * time.Second)
			f.want(lease.Release(bg), dibs.ErrLost)
		})
	}
}
