package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/dibs/dibs"
)

// nameFlags say which locks a call of run, hold or acquire asks for.
type nameFlags struct {
	or, and   []string
	supersede bool

	names []string // all of them, as they were written
}

func (f *acquireFlags) addNameFlags() {
	f.set.StringArrayVar(&f.and, "and", nil, "take the lock `NAME` too: all of them or none (repeatable)")
	f.set.StringArrayVar(&f.or, "or", nil, "take the lock `NAME` instead, if it is free first (repeatable)")
	f.set.BoolVar(&f.supersede, "supersede", false, "give up, as if the lock were busy, once a later call with this flag waits")
}

// cutNames takes out each --and and --or that follows the name, where it reads best.
func (f *nameFlags) cutNames(args []string) (rest []string) {
	lists := map[string]*[]string{"--and": &f.and, "--or": &f.or}
	for rest = slices.Clone(args); len(rest) > 1; {
		flag, name, joined := strings.Cut(rest[1], "=")
		list := lists[flag]
		switch {
		case list != nil && joined:
			*list, rest = append(*list, name), slices.Delete(rest, 1, 2)
		case list != nil && len(rest) > 2:
			*list, rest = append(*list, rest[2]), slices.Delete(rest, 1, 3)
		default:
			return rest
		}
	}
	return rest
}

// setNames checks the names, of which first is the argument.
func (f *acquireFlags) setNames(first string) error {
	f.names = slices.Concat([]string{first}, f.and, f.or)
	switch {
	case f.and != nil && f.or != nil:
		return usagef("--and asks for all of the names and --or for one, so they do not go together")
	case f.or != nil && f.weight > 1:
		return usagef("--weight is for the permits of one name, so it does not go with --or")
	case f.supersede && f.nonblock:
		return usagef("--supersede is for a call that waits, so it does not go with -n")
	case f.supersede && f.set.Changed("wait") && f.wait == 0:
		return usagef("--supersede is for a call that waits, so it does not go with -w 0")
	case f.or != nil:
		return checkPool(f.names)
	}
	for _, name := range f.names {
		if err := checkName("name", name); err != nil {
			return err
		}
	}
	return nil
}

// distinct returns names without repeats, in their order.
func distinct(names []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

// take waits for the locks on names, or for one of them under --or. It calls work with their leases, and releases them.
func (f *acquireFlags) take(ctx context.Context, client *connection, names []string, work func([]*dibs.Lease) error) error {
	if !f.supersede {
		return f.do(ctx, client, names, work)
	}
	return client.untilSuperseded(ctx, f.names, func(ctx context.Context, granted func() error) error {
		return f.do(ctx, client, names, func(leases []*dibs.Lease) error {
			if err := granted(); err != nil {
				return err
			}
			return work(leases)
		})
	})
}

// do begins again if it loses one lock while it waits for another. As any waiter does, it then waits through the outage.
func (f *nameFlags) do(ctx context.Context, client *connection, names []string, work func([]*dibs.Lease) error) error {
	for waited := false; ; waited = true {
		granted := false
		err := f.doOnce(ctx, client, names, func(leases []*dibs.Lease) error {
			granted = true
			return work(leases)
		})
		outage := waited && errors.Is(err, dibs.ErrUnavailable) && client.waitLeft() > time.Millisecond
		if granted || !outage && !errors.Is(err, dibs.ErrLost) {
			return err
		} else if !sleep(ctx, min(client.waitLeft(), time.Second)) {
			return ctx.Err()
		}
	}
}

func (f *nameFlags) doOnce(ctx context.Context, client *connection, names []string, work func([]*dibs.Lease) error) error {
	wait := dibs.WithWait(client.waitLeft())
	under := func(ctx context.Context, names ...string) error {
		leases := make([]*dibs.Lease, len(names))
		for i, name := range names {
			leases[i] = dibs.FromContext(ctx, name)
		}
		return work(leases)
	}
	if f.or != nil {
		return client.DoAny(ctx, names, func(ctx context.Context, name string) error { return under(ctx, name) }, wait)
	}
	return client.DoAll(ctx, names, func(ctx context.Context) error { return under(ctx, names...) }, wait)
}

// isRefusal reports whether a wait has ended without the lock because of another caller.
func isRefusal(err error) bool {
	_, superseded := errors.AsType[*supersededError](err)
	return superseded || errors.Is(err, errCallerGone) || errors.Is(err, dibs.ErrBusy) && !errors.Is(err, dibs.ErrLost)
}
