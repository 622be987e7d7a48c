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
	checkHold   = core.CheckHold
	checkWeight = core.CheckWeight
	checkPool   = core.CheckPool
	checkPeriod = schedule.CheckLength
	checkZone   = schedule.CheckZone
)

const maxLabel = driver.MaxLabel

func checkPrefix(prefix string) error { return driver.CheckText("prefix", prefix, driver.MaxName) }

func checkTicket(ticket dibs.Ticket) error {
	_, err := core.ParseTicket(string(ticket))
	return err
}

// openOptions says how a command opens its store.
type openOptions struct {
	driver.OpenOptions
	needTickets bool // refuse a store without tickets before waiting for the lock
}

// readOnly is for a command that only reads.
var readOnly = openOptions{OpenOptions: driver.OpenOptions{ReadOnly: true}}

// openClient is dibs.Open with openOptions.
func openClient(ctx context.Context, url string, openOpts openOptions, opts []dibs.ClientOption) (*dibs.Client, error) {
	opened := false
	client := dibs.New(driver.NewBackend(func(listener driver.Listener) (driver.Driver, error) {
		store, err := driver.Open(ctx, url, listener, openOpts.OpenOptions)
		if err == nil && openOpts.needTickets && !store.Capabilities().Tickets {
			_ = store.Close()
			err = driver.ErrNoTickets
		}
		opened = err == nil
		return store, err
	}), opts...)
	if !opened {
		return nil, client.Ping(ctx) // every call of an unusable client returns the cause
	}
	return client, nil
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

// helperPrefix begins the keys of the locks behind priorities, weights and shards.
const helperPrefix = fleet.HelperPrefix

// candidatesFor returns those who wait for a lock with a priority, in order. Only the first is in the lock's queue.
func candidatesFor(ctx context.Context, client *dibs.Client, name string) (all []candidate, _ error) {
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
