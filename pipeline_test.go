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

func TestOnlyTheLatestWaiterGoesOnOnceTheLockIsFree(t *testing.T) {
	forSeeds(t, func(f fixture, random *rand.Rand) {
		holder, _ := f.client()
		lease := f.acquire(holder, "n")
		results := make([]<-chan error, 2+random.IntN(4))
		for i := range results {
			c, engine := f.farClient(random)
			s := core.Settings{Terms: core.Terms{TTL: ttl}, Wait: core.Forever}
			results[i] = start(func() error {
				return fleet.Supersede(bg, engine, []string{"n"}, s, func(ctx context.Context, granted func() error) error {
					return c.Do(ctx, "n", func(context.Context) error { return granted() })
				})
			})
			time.Sleep(time.Duration(25+random.IntN(400)) * time.Millisecond) // so that it has reached the store
		}
		f.release(lease)
		for i, result := range results {
			err := <-result
			if _, superseded := errors.AsType[*fleet.SupersededError](err); superseded == (i == len(results)-1) || !superseded && err != nil {
				f.Errorf("call %d of %d: %v", i+1, len(results), err)
			}
		}
	})
}

func TestAWaiterThatWasCutOffDoesNotComeBackAsTheLatest(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		other, _ := f.client()
		lease := f.acquire(other, "n")
		result := start(func() error {
			s := core.Settings{Terms: core.Terms{TTL: ttl}, Wait: core.Forever}
			return fleet.Supersede(bg, core.EngineOf(link.Listener), []string{"n"}, s, func(ctx context.Context, granted func() error) error {
				return c.Do(ctx, "n", func(context.Context) error { return granted() })
			})
		})
		link.down.Store(true)
		time.Sleep(ttl)
		link.down.Store(false)
		f.release(lease)
		f.want(<-result, dibs.ErrLost)
	})
}
