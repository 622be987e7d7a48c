package dibs

import (
	"log/slog"
	"os"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
)

const (
	defaultTTL = 15 * time.Second
	maxTTL     = 24 * time.Hour
	minMaxHold = time.Millisecond
)

func defaultSettings() core.Settings {
	return core.Settings{Terms: core.Terms{Mode: driver.Exclusive, TTL: defaultTTL, PID: os.Getpid(), Renewed: true}, Wait: core.Forever, Reenter: true, Zone: time.UTC}
}

func apply(s core.Settings, opts []Option) (core.Settings, error) {
	for _, opt := range opts {
		var err error
		if s, err = core.Option(opt).Apply(s); err != nil {
			return s, err
		}
	}
	return s, nil
}

// Option adjusts one acquisition. Given to [New] or [Open], it is the default
// for all of that client's. The zero Option does nothing.
type Option core.Option

func option(apply func(core.Settings) (core.Settings, error)) Option {
	return Option(core.NewOption(apply))
}

// WithTTL sets how long the lock outlives a holder that crashed or was cut off:
// from 100 ms to 24 h, and 15 s by default. It does not limit the work, as the
// lease is renewed every third of it.
func WithTTL(ttl time.Duration) Option {
	return option(func(s core.Settings) (core.Settings, error) {
		if ttl < core.MinTTL || ttl > maxTTL {
			return s, driver.Invalidf("the TTL is %v, and must be from 100ms to 24h", ttl)
		}
		s.TTL = ttl.Truncate(time.Millisecond) // as the stores count
		return s, nil
	})
}

// WithWait gives up with [ErrBusy] after waiting this long. The first attempt
// is always completed, so 0 means "only if it is free". By default only the
// context bounds the wait.
func WithWait(wait time.Duration) Option {
	return option(func(s core.Settings) (core.Settings, error) {
		if wait < 0 {
			return s, driver.Invalidf("the wait is %v, and cannot be negative", wait)
		}
		s.Wait = wait
		return s, nil
	})
}

// WithoutRenewal lets the lease end after its TTL, unless [Lease.Extend] is called.
func WithoutRenewal() Option {
	return option(func(s core.Settings) (core.Settings, error) {
		s.Renewed = false
		return s, nil
	})
}

// WithRenewal undoes a client's default of [WithoutRenewal].
func WithRenewal() Option {
	return option(func(s core.Settings) (core.Settings, error) {
		s.Renewed = true
		return s, nil
	})
}

// WithMaxHold loses the lease d after its grant, so that a hung worker does not
// keep the lock for ever: it is free at most one TTL later. 0 means no limit, as
// by default. A call that re-enters has the limit of the lease that it re-enters.
func WithMaxHold(d time.Duration) Option {
	return option(func(s core.Settings) (core.Settings, error) {
		if d != 0 && d < minMaxHold {
			return s, driver.Invalidf("the longest hold is %v, and must be at least 1ms, or 0 for no limit", d)
		}
		s.MaxHold = d
		return s, nil
	})
}

// WithoutReentry has the call queue like a stranger's, even if its context carries
// a lease on the name. It is how workers under one permit take permits of their
// own. Under an exclusive lease, such a call waits until that is released.
func WithoutReentry() Option {
	return option(func(s core.Settings) (core.Settings, error) {
		s.Reenter = false
		return s, nil
	})
}

// WithExclusive undoes a client's default of [WithShared], or of [WithLimit] and [WithWeight].
func WithExclusive() Option {
	return option(func(s core.Settings) (core.Settings, error) {
		s.Mode, s.Limit, s.Weight = driver.Exclusive, 0, 0
		return s, nil
	})
}

// WithShared asks for a read lock, which any number of callers hold together.
func WithShared() Option {
	return option(func(s core.Settings) (core.Settings, error) {
		if s.Mode == driver.Permit {
			return s, errTwoModes
		}
		s.Mode = driver.Shared
		return s, nil
	})
}

// WithLimit asks for one of n permits, from 1 to 1,000,000: a semaphore. Where
// callers disagree on n, the smallest among the holders and the caller applies.
func WithLimit(n int) Option {
	return option(func(s core.Settings) (core.Settings, error) {
		if n < 1 || n > core.MaxLimit {
			return s, driver.Invalidf("the limit is %d, and must be from 1 to %d", n, core.MaxLimit)
		}
		if s.Mode == driver.Shared {
			return s, errTwoModes
		}
		s.Mode, s.Limit = driver.Permit, n
		return s, nil
	})
}

// WithWeight asks for n of the permits of [WithLimit], all or none, as one lease. n is from 1
// to the limit, and at most 1,000. Heavy callers are served in order, and neither starve nor
// deadlock each other. A lease with several permits cannot be detached, or come from a pool.
func WithWeight(n int) Option {
	return option(func(s core.Settings) (core.Settings, error) {
		s.Weight = n
		return s, core.CheckWeight(n, core.MaxLimit)
	})
}

// WithPriority puts the caller ahead of the waiters with a lower priority, and behind those
// with the same. Any number will do, also a negative one. It overtakes no waiter that has no
// priority, and takes nothing from a holder: see [Lease.Wanted] and [Client.Lead] for that.
//
// Only the first of the callers with a priority has a place in the lock's queue, so a steady
// flow of higher priorities can keep a lower one waiting for ever.
func WithPriority(n int) Option {
	return option(func(s core.Settings) (core.Settings, error) {
		s.Priority, s.HasPriority = n, true
		return s, nil
	})
}

var errTwoModes = driver.Invalidf("a lock is either shared or limited, not both")

// WithLabel adds a note for operators, shown beside the holder's host and pid:
// up to 255 bytes of UTF-8 without control characters.
func WithLabel(label string) Option {
	return option(func(s core.Settings) (core.Settings, error) {
		s.Label = label
		return s, driver.CheckText("label", label, driver.MaxLabel)
	})
}

// WithLocation has [Client.OncePer] count its periods on this zone's clock, so that a
// job neither skips nor repeats when summer time changes. The default is UTC. The
// periods have to be whole days or divide a day, or the call is refused. As a client's
// default, it leaves other periods alone.
func WithLocation(zone *time.Location) Option {
	return option(func(s core.Settings) (core.Settings, error) {
		if zone == nil {
			return s, driver.Invalidf("the location is nil")
		}
		s.Zone = zone
		return s, nil
	})
}

// ClientOption configures a [Client]. Every [Option] is one.
type ClientOption interface {
	configure(*Client) error
}

func (o Option) configure(c *Client) (err error) {
	c.defaults, err = apply(c.defaults, []Option{o})
	return err
}

type clientOption func(*Client)

func (o clientOption) configure(c *Client) error {
	o(c)
	return nil
}

// WithLogger has the client log lost leases, outages, waits of over 5 s, and failed
// renewals and releases. Without one it is silent, except as [Client.Spread] says.
func WithLogger(logger *slog.Logger) ClientOption {
	return clientOption(func(c *Client) {
		if logger != nil {
			c.config.Logger = logger
		}
	})
}

// WithObserver adds an observer to the client's.
func WithObserver(observer Observer) ClientOption {
	return clientOption(func(c *Client) {
		if observer != nil {
			c.config.Observers = append(c.config.Observers, observer.hear)
		}
	})
}
