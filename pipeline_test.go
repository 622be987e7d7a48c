package dibs_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet"
)

// These are the recipes behind the command's --owner and --supersede.

func forSeeds(t *testing.T, test func(f fixture, random *rand.Rand)) {
	for seed := range uint64(30) {
		inBubble(t, func(f fixture) {
			f.Log("seed", seed)
			test(f, rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

func (f fixture) farClient(random *rand.Rand) (*dibs.Client, *core.Engine) {
	c, link := f.client()
	link.delay(time.Duration(random.IntN(20))*time.Millisecond, time.Duration(random.IntN(20))*time.Millisecond)
	return c, core.EngineOf(link.Listener)
}

func TestAnOwnersCallsThatOverlapTakeOnePermit(t *testing.T) {
	forSeeds(t, func(f fixture, random *rand.Rand) {
		limit, wait := 1+random.IntN(3), time.Duration(random.IntN(2))*time.Minute
		tickets := make([]string, 5)
		var calls sync.WaitGroup
		for i := range tickets {
			c, engine := f.farClient(random)
			calls.Go(func() {
				ticket, err := fleet.Own(bg, engine, fleet.Ownership{
					Owner: "host", Names: []string{"n"}, Hold: time.Hour,
					Settings: core.Settings{Terms: core.Terms{Mode: driver.Permit, TTL: ttl}, Wait: wait},
					Take: func(ctx context.Context, _ []string, granted func([]*core.Lease) error) error {
						return c.Do(ctx, "n", func(ctx context.Context) error {
							return granted([]*core.Lease{core.LeaseIn(ctx, "n")})
						}, dibs.WithLimit(limit), dibs.WithWait(wait))
					},
				})
				if tickets[i] = ticket.Text(); err != nil {
					f.Errorf("call %d: %v", i, err)
				}
			})
		}
		calls.Wait()
		c, _ := f.client()
		if holders := f.status(c, "n").Holders; len(holders) != 1 || len(slices.Compact(tickets)) != 1 {
			f.Errorf("the holders are %+v, with the tickets %q", holders, tickets)
		}
	})
}

// waitAsLatest does as dibs run --supersede.
func waitAsLatest(c *dibs.Client, engine *core.Engine) <-chan error {
	return start(func() error {
		arrival, err := fleet.Arrive(bg, engine, []string{"n"}, core.Settings{Terms: core.Terms{TTL: ttl}, Wait: core.Forever})
		if err != nil {
			return err
		}
		return arrival.Wait(bg, func(ctx context.Context, granted func() error) error {
			return c.Do(ctx, "n", func(context.Context) error { return granted() })
		})
	})
}

func (f fixture) wantSuperseded(err error) {
	f.Helper()
	if _, superseded := errors.AsType[*fleet.SupersededError](err); !superseded {
		f.Errorf("the error is %v", err)
	}
}

func TestOnlyTheLatestWaiterGoesOnOnceTheLockIsFree(t *testing.T) {
	forSeeds(t, func(f fixture, random *rand.Rand) {
		holder, _ := f.client()
		lease := f.acquire(holder, "n")
		var earlier []<-chan error
		for range 1 + random.IntN(4) {
			earlier = append(earlier, waitAsLatest(f.farClient(random)))
			time.Sleep(time.Duration(25+random.IntN(400)) * time.Millisecond) // so that it has reached the store
		}
		latest := waitAsLatest(f.farClient(random))
		time.Sleep(25 * time.Millisecond)
		f.release(lease)
		for _, result := range earlier {
			f.wantSuperseded(<-result)
		}
		f.want(<-latest, nil)
	})
}

func TestAWaiterThatWasCutOffKeepsItsArrival(t *testing.T) {
	for _, overtaken := range []bool{false, true} {
		inBubble(t, func(f fixture) {
			c, link := f.client()
			other, otherLink := f.client()
			lease := f.acquire(other, "n")
			result := waitAsLatest(c, core.EngineOf(link.Listener))
			link.down.Store(true)
			time.Sleep(time.Hour)
			f.release(lease)
			if overtaken {
				f.want(<-waitAsLatest(other, core.EngineOf(otherLink.Listener)), nil)
			}
			link.down.Store(false)
			if err := <-result; overtaken {
				f.wantSuperseded(err)
			} else {
				f.want(err, nil)
			}
		})
	}
}

func TestTheLatestWaiterIsStillThatAfterTheStoreForgets(t *testing.T) {
	withForgetfulStore(t, func(f forgetful) {
		failOver := f.lagBehind()
		older, olderLink := f.client()
		newer, newerLink := f.client()
		holder, _ := f.client()
		lease := f.acquire(holder, "n")
		first := waitAsLatest(older, core.EngineOf(olderLink.Listener))
		second := waitAsLatest(newer, core.EngineOf(newerLink.Listener))
		failOver()
		time.Sleep(2 * recoveryTime)
		f.release(lease)
		f.wantSuperseded(<-first)
		f.want(<-second, nil)
	})
}

func TestLocksThatCouldNotAllBeDetachedNorGivenBackHaveATicket(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		kept, lost := f.acquire(c, "kept"), f.acquire(c, "lost", dibs.WithMaxHold(time.Millisecond))
		time.Sleep(time.Second)
		link.repliesToLose.Store(1000)
		ticket, err := core.EngineOf(link.Listener).DetachAll(bg, []*core.Lease{(*core.Lease)(kept), (*core.Lease)(lost)}, month, "")
		f.want(err, dibs.ErrLost)
		if !slices.Equal(ticket.Names(), []string{"kept"}) {
			f.Errorf("the ticket is for %q", ticket.Names())
		}
		_ = lost.Release(bg)
	})
}

func TestAWaiterThatWasFrozenForADayCountsItselfSuperseded(t *testing.T) {
	inBubble(t, func(f fixture) {
		_, link := f.client()
		arrive := func() *fleet.Arrival {
			arrival, err := fleet.Arrive(bg, core.EngineOf(link.Listener), []string{"n"}, core.Settings{Terms: core.Terms{TTL: ttl}, Wait: core.Forever})
			f.want(err, nil)
			return arrival
		}
		grant := func(_ context.Context, granted func() error) error { return granted() }
		frozen, later := arrive(), arrive()
		time.Sleep(23 * time.Hour)
		f.want(later.Wait(bg, grant), nil)
		time.Sleep(2 * time.Hour) // the record has expired
		f.wantSuperseded(frozen.Wait(bg, grant))
		f.want(later.Wait(bg, grant), nil)
	})
}
