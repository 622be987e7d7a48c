package cli

import (
	"context"
	"errors"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/schedule"
)

// The command is a user of package dibs. This file is all that it takes from
// behind that API, and the only one that may.

// The library's rules, so that bad input fails before a store is opened.

const maxLabel = driver.MaxLabel

func checkName(what, name string) error { return driver.CheckName(what, name) }
func checkPrefix(prefix string) error   { return driver.CheckText("prefix", prefix, driver.MaxName) }

func checkHold(hold time.Duration) error     { return core.CheckHold(hold) }
func checkPeriod(period time.Duration) error { return schedule.CheckLength(period) }
func checkPool(names []string) error         { return core.CheckPool(names) }

func checkZone(period time.Duration, zone *time.Location) error {
	return schedule.CheckZone(period, zone)
}

func checkTicket(ticket dibs.Ticket) error {
	_, err := core.ParseTicket(string(ticket))
	return err
}

// checkDetaches fails if the store has no tickets, so that nobody waits for a lock in
// vain. It asks under a context that has ended, and so sends nothing.
func checkDetaches(client *dibs.Client) error {
	ended, end := context.WithCancel(context.Background())
	end()
	id := driver.NewID(driver.NewClientID())
	nobody := core.Detached{Name: "none", ID: id, From: id, Mode: driver.Exclusive}
	if err := client.ReleaseTicket(ended, dibs.Ticket(nobody.Ticket())); errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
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

func reached(t time.Time) time.Time { return schedule.Reached(t) }
func firstAt(reading time.Time, zone *time.Location) time.Time {
	return schedule.FirstAt(reading, zone)
}
func withNextTick(next time.Time) dibs.Option     { return dibs.Option(core.WithNextTick(next)) }
func historyKey(key string) string                { return schedule.HistoryKey(key) }
func parseHistory(stored []byte) (history, error) { return schedule.ParseHistory(stored) }

// holderID is the ID of the innermost lease in ctx, as Inspect shows it.
func holderID(ctx context.Context) string { return driver.HolderID(ctx) }

// ownedBy has a client that is opened with the context show pid for its claims.
func ownedBy(ctx context.Context, pid int) context.Context {
	return context.WithValue(ctx, driver.OwnerPIDKey{}, pid)
}

// logIn gets the store's credentials that may take a prompt, if it has any such.
func logIn(ctx context.Context, url string) (string, error) { return driver.LogIn(ctx, url) }

// loggedIn has a client that is opened with the context use what logIn returned.
func loggedIn(ctx context.Context, credentials string) context.Context {
	return context.WithValue(ctx, driver.CredentialsKey{}, credentials)
}

// isOtherNamesOnly reports whether the store refused a lock for its name alone.
func isOtherNamesOnly(err error) bool { return errors.Is(err, driver.ErrOtherNamesOnly) }

// looking marks the context with which a command that only reads opens its store.
func looking(ctx context.Context) context.Context { return driver.Looking(ctx, driver.Look{}) }

func isLooking(ctx context.Context) bool {
	_, is := driver.LookIn(ctx)
	return is
}

// withoutFolder is looking for a SQLite file whose folder may not have been made yet.
func withoutFolder(ctx context.Context) context.Context {
	return driver.Looking(ctx, driver.Look{FolderOptional: true})
}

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
	store, err := driver.Open(ctx, url, bystander(driver.NewClientID()))
	if err != nil {
		return []finding{{Check: "set-up", Verdict: verdictUnknown, Detail: describe(err)}}
	}
	defer store.Close()
	return store.Diagnose(ctx)
}

// bystander is a driver.Listener that waits for nothing.
type bystander string

func (b bystander) ID() string           { return string(b) }
func (bystander) Granted(driver.HandOff) {}
func (bystander) Wake(string)            {}
func (bystander) WakeAll()               {}
