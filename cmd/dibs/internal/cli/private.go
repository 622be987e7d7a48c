package cli

import (
	"context"
	"errors"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet"
	"github.com/dibs/dibs/internal/schedule"
)

// The command uses package dibs as any program would. This file has everything that it needs beyond the public
// API, and is the only one that may import the library's internal packages.

// The library's own checks, so that bad input fails before a store is opened.
var (
	checkName   = driver.CheckName
	checkText   = driver.CheckText
	checkHold   = core.CheckHold
	checkWeight = core.CheckWeight
	checkPool   = core.CheckPool
	checkPeriod = schedule.CheckLength
	checkZone   = schedule.CheckZone
)

const maxLabel = driver.MaxLabel

func checkPrefix(prefix string) error { return driver.CheckText("prefix", prefix, driver.MaxName) }

// openOptions says how a command opens its store.
type openOptions struct {
	driver.OpenOptions
	needTickets bool // refuse a store without tickets before waiting for the lock
}

// readOnly is for a command that only reads.
var readOnly = openOptions{OpenOptions: driver.OpenOptions{ReadOnly: true}}

// connection is a client, with the engine behind it.
type connection struct {
	*dibs.Client
	terms  // zero unless the command takes locks
	engine *core.Engine

	arrival *fleet.Arrival // of a call with --supersede
}

// openClient is dibs.Open with openOptions.
func openClient(ctx context.Context, url string, openOpts openOptions, opts []dibs.ClientOption) (*connection, error) {
	var engine *core.Engine
	client := dibs.New(driver.NewBackend(func(listener driver.Listener) (driver.Driver, error) {
		store, err := driver.Open(ctx, url, listener, openOpts.OpenOptions)
		if err == nil && openOpts.needTickets && !store.Capabilities().Tickets {
			_ = store.Close()
			err = driver.ErrNoTickets
		}
		if err == nil {
			engine = core.EngineOf(listener)
		}
		return store, err
	}), opts...)
	if engine == nil {
		return nil, client.Ping(ctx) // every call of an unusable client returns the cause
	}
	return &connection{Client: client, engine: engine}, nil
}

const forever = core.Forever

func (c *connection) settings() core.Settings {
	ttl := c.ttl.Truncate(time.Millisecond)
	return core.Settings{Wait: c.waitLeft(), Terms: core.Terms{Mode: driver.Mode(c.mode), Label: c.label, PID: c.pid, TTL: ttl, MaxHold: c.maxHold, Renewed: true}}
}

// Tickets, which here can stand for several locks, and can have an owner.

type ticket = core.Ticket

var parseTicket = core.ParseTicket

func (c *connection) detach(ctx context.Context, leases []*dibs.Lease, hold time.Duration) (ticket, error) {
	return c.engine.DetachAll(ctx, coreLeases(leases), hold, "")
}

func (c *connection) extend(ctx context.Context, t ticket, hold time.Duration) error {
	return c.engine.ExtendTicket(ctx, t, hold)
}

func (c *connection) release(ctx context.Context, t ticket) error {
	return c.engine.ReleaseTicket(ctx, t)
}

// resume keeps the ticket's label if label is empty.
func (c *connection) resume(ctx context.Context, t ticket, label string) (leases []*dibs.Lease, _ error) {
	s := c.settings()
	s.Label = label
	resumed, err := c.engine.Resume(ctx, t, s)
	for _, lease := range resumed {
		leases = append(leases, (*dibs.Lease)(lease))
	}
	return leases, err
}

// asDetached is for a ticket's holder that Inspect has shown.
func asDetached(name string, holder dibs.Claim) core.Detached {
	return core.Detached{Name: name, ID: holder.ID, Mode: driver.Mode(holder.Mode), Limit: holder.Limit}
}

func (c *connection) beginStep(ctx context.Context, d core.Detached) (*core.Step, error) {
	return c.engine.BeginStep(ctx, d, c.settings())
}

func (c *connection) ownedBy(ctx context.Context, owner, name string) (ticket, error) {
	return c.engine.OwnedBy(ctx, owner, name)
}

// takeFunc calls work under the locks on names.
type takeFunc func(ctx context.Context, names []string, work func([]*dibs.Lease) error) error

// own makes owner have the locks on names, or one of them, for hold.
func (c *connection) own(ctx context.Context, owner string, names []string, one bool, hold time.Duration, take takeFunc) (ticket, error) {
	return fleet.Own(ctx, c.engine, fleet.Ownership{
		Owner: owner, Names: names, Any: one, Hold: hold, Settings: c.settings(),
		Take: func(ctx context.Context, names []string, granted func([]*core.Lease) error) error {
			return take(ctx, names, func(leases []*dibs.Lease) error {
				return granted(coreLeases(leases))
			})
		},
	})
}

type supersededError = fleet.SupersededError

// untilSuperseded is fleet.Arrival.Wait. A call that has to wait again keeps its arrival.
func (c *connection) untilSuperseded(ctx context.Context, names []string, wait func(ctx context.Context, granted func() error) error) (err error) {
	if c.arrival == nil {
		if c.arrival, err = fleet.Arrive(ctx, c.engine, names, c.settings()); err != nil {
			return err
		}
	}
	return c.arrival.Wait(ctx, wait)
}

func coreLeases(leases []*dibs.Lease) (converted []*core.Lease) {
	for _, lease := range leases {
		converted = append(converted, (*core.Lease)(lease))
	}
	return converted
}

// onceName is the lock that a run of Once holds.
func onceName(key string) string { return driver.OnceName(key) }

// The calendar and the history of scheduled keys.

type (
	period  = schedule.Period
	history = schedule.History
	pastRun = schedule.Run
	runExit = schedule.Exit
)

const (
	maxEarly      = schedule.MaxEarly
	markLayout    = schedule.MarkLayout
	historyPrefix = schedule.HistoryPrefix
	unknownStatus = schedule.Unknown
)

var (
	reached      = schedule.Reached
	firstAt      = schedule.FirstAt
	historyKey   = schedule.HistoryKey
	parseHistory = schedule.ParseHistory
)

func withNextTick(next time.Time) dibs.Option { return dibs.Option(core.WithNextTick(next)) }

// holderID is the lease's ID, as Inspect shows it.
func holderID(lease *dibs.Lease) string { return (*core.Lease)(lease).ID() }

// weightOf is how many permits the lease has, or 1.
func weightOf(lease *dibs.Lease) int { return (*core.Lease)(lease).Weight() }

// helperPrefix begins the keys of the locks that dibs takes for itself.
const helperPrefix = driver.HelperPrefix

// candidatesFor returns those who wait for a lock with a priority, in order. Only the first is in the lock's queue.
func candidatesFor(ctx context.Context, client *connection, name string) (all []candidate, _ error) {
	lobby, err := client.Inspect(ctx, fleet.Lobby(name))
	var stored driver.Status
	for _, c := range lobby.Holders {
		stored.Holders = append(stored.Holders, driver.Entry{Owner: driver.Owner{Host: c.Host, PID: c.PID, Label: c.Label}, Age: c.Age})
	}
	for _, c := range fleet.Candidates(stored) {
		all = append(all, candidate{dibs.Claim{Host: c.Owner.Host, PID: c.Owner.PID, Label: c.Owner.Label, Age: c.Age}, c.Priority})
	}
	if driver.Refused(err) { // a user that may use only some names has no priorities
		return nil, nil
	}
	return all, err
}

// withPID sets the pid that operators see for a client's claims.
func withPID(pid int) dibs.Option { return dibs.Option(core.WithPID(pid)) }

// logIn gets the store's credentials if that may need a prompt, and otherwise returns "".
func logIn(ctx context.Context, url string) (string, error) { return driver.LogIn(ctx, url) }

// isOtherNamesOnly reports whether the store refused a lock for its name alone.
func isOtherNamesOnly(err error) bool { return errors.Is(err, driver.ErrOtherNamesOnly) }

// finding is one line of doctor.
type (
	finding = driver.Finding
	verdict = driver.Verdict
)

const (
	verdictOK      = driver.OK
	verdictWarning = driver.Warning
	verdictFailed  = driver.Failed
	verdictUnknown = driver.Unknown
)

// isRecovery reports whether err says that the store grants nothing for now.
func isRecovery(err error) bool { return driver.IsRecovery(err) }

// diagnose has the backend look at its store's set-up.
func diagnose(ctx context.Context, url string) []finding {
	store, err := driver.Open(ctx, url, driver.NopListener(driver.NewClientID()), driver.OpenOptions{})
	if err != nil {
		return []finding{{Check: "set-up", Verdict: verdictUnknown, Detail: errorText(err)}}
	}
	defer store.Close()
	return store.Diagnose(ctx)
}
