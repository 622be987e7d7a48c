package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// An owner's calls take turns at a helper lock to look at what the owner has, and to detach what they have
// won. They do not wait for the user's locks there. So of two calls that overlap, only one keeps a permit.

var errOwned = errors.New("another call may have taken a lock for this owner")

// Ownership is a request that an owner have locks for a time.
type Ownership struct {
	Owner string
	Names []string
	Any   bool // one of Names is enough
	Hold  time.Duration
	core.Settings

	// Take calls granted under the locks on names, or on one of them.
	Take func(ctx context.Context, names []string, granted func(leases []*core.Lease) error) error
}

// Own extends those of the locks that the owner has, and takes the others. The ticket is in the order of
// the names. It comes with an error if the outcome is unknown.
func Own(ctx context.Context, e *core.Engine, o Ownership) (core.Ticket, error) {
	for {
		t, err := o.try(ctx, e)
		if errors.Is(err, errOwned) {
			continue
		}
		slices.SortFunc(t, func(a, b core.Detached) int { return slices.Index(o.Names, a.Name) - slices.Index(o.Names, b.Name) })
		e.SetOrigin(context.WithoutCancel(ctx), t)
		return t, err
	}
}

func (o Ownership) takeTurn(ctx context.Context, e *core.Engine) (*core.Lease, error) {
	s := core.Hidden(helperTerms(o.Terms, driver.Exclusive, ""))
	s.Wait = helperTimeout
	return e.Acquire(ctx, driver.HelperName("owner", o.Owner), s)
}

// try takes the locks that the owner lacks.
func (o Ownership) try(ctx context.Context, e *core.Engine) (_ core.Ticket, err error) {
	var turn *core.Lease
	defer func() {
		if turn != nil {
			_ = turn.Release()
		}
	}()
	if o.Wait == 0 { // a single attempt must not find the lock busy with another call of its own owner
		if turn, err = o.takeTurn(ctx, e); err != nil {
			return nil, err
		}
	}
	had, missing, err := o.extend(ctx, e)
	if err != nil || len(missing) == 0 {
		return had, err
	}
	waiting, stop := cancelOn(ctx, errOwned, func(ctx context.Context) bool { return o.awaitOwned(ctx, e, missing) })
	var whole core.Ticket
	err = o.Take(waiting, missing, func(leases []*core.Lease) (err error) {
		if turn == nil {
			if turn, err = o.takeTurn(ctx, e); err != nil {
				return err
			}
		}
		has, still, err := o.extend(ctx, e)
		if err != nil {
			return err
		} else if !slices.Equal(still, missing) || !time.Now().Before(turn.ValidUntil()) {
			return errOwned
		}
		taken, err := e.DetachAll(context.WithoutCancel(ctx), leases, o.Hold, o.Owner)
		if taken != nil {
			whole = slices.Concat(has, taken)
		}
		return err
	})
	if stop() && whole == nil {
		return nil, errOwned
	}
	return whole, err
}

// extend extends the locks that the owner has, and returns the names that it still needs.
func (o Ownership) extend(ctx context.Context, e *core.Engine) (has core.Ticket, missing []string, _ error) {
	for _, name := range o.Names {
		owned, err := e.OwnedBy(ctx, o.Owner, name)
		switch {
		case err != nil:
			return nil, nil, err
		case len(owned) == 0:
			missing = append(missing, name)
			continue
		case owned[0].Mode != driver.Exclusive && owned[0].Mode != o.Mode:
			return nil, nil, fmt.Errorf("%w: the owner holds %q in %s mode, and cannot also have it in %s mode", core.ErrDeadlock, name, owned[0].Mode, o.Mode)
		}
		switch err := e.ExtendTicket(ctx, owned[:1], o.Hold); {
		case errors.Is(err, core.ErrLost):
			missing = append(missing, name)
		case err != nil:
			return nil, nil, err
		case o.Any:
			return owned[:1], nil, nil
		default:
			has = append(has, owned[0])
		}
	}
	return has, missing, nil
}

// awaitOwned returns true once the owner has one of names, and false if ctx ends first.
func (o Ownership) awaitOwned(ctx context.Context, e *core.Engine, names []string) bool {
	for background.Sleep(ctx, time.Second) {
		for _, name := range names {
			if owned, _ := e.OwnedBy(ctx, o.Owner, name); len(owned) > 0 {
				return true
			}
		}
	}
	return false
}
