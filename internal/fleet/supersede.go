package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// A caller that may be superseded draws a number, which is the token of a helper lock, and records it as the latest.
// It keeps that number through freezes and outages, where a place in a queue would be lost, and taken again at the back.

const (
	latestKeep = 24 * time.Hour
	latestPoll = 500 * time.Millisecond
)

// latestRecord is stored. Number has a fixed width, since a record is never replaced by one that sorts earlier.
type latestRecord struct {
	Number string `json:"number"`
	driver.Owner
}

// SupersededError ends the wait of a caller for whom a later one has come.
type SupersededError struct {
	Name string
	By   *driver.Owner // nil if its record may have come and gone unseen
}

func (e *SupersededError) Error() string {
	if e.By == nil {
		return fmt.Sprintf("superseded: this call was out of touch for a day, so a later one may have had %q", e.Name)
	}
	return fmt.Sprintf("superseded: a later call waits for %q, from pid %d on %q (%q)", e.Name, e.By.PID, e.By.Host, e.By.Label)
}

// Arrival is a call that has come for some names, and gives way to any that comes later.
type Arrival struct {
	engine   *core.Engine
	name     string // the first of the user's
	helper   string
	settings core.Settings
	own      latestRecord
	seen     atomic.Int64 // when it was last surely the latest, in Unix seconds, which also count a suspended host's sleep
}

// Arrive makes the caller the latest for names, which supersedes all earlier ones.
func Arrive(ctx context.Context, e *core.Engine, names []string, s core.Settings) (*Arrival, error) {
	a := &Arrival{
		engine: e, name: names[0], helper: driver.HelperName("latest", slices.Compact(slices.Sorted(slices.Values(names)))...),
		settings: core.Hidden(helperTerms(s.Terms, driver.Exclusive, "")), own: latestRecord{Owner: e.Owner(s.Terms)},
	}
	a.settings.Wait = s.Wait
	a.seen.Store(time.Now().Unix())
	err := a.confirm(ctx)
	if errors.Is(err, core.ErrBusy) {
		err = e.Busy(a.name)
	}
	a.settings.Wait = helperTimeout
	return a, err
}

// confirm returns a *SupersededError, or else makes sure that the record is the caller's.
func (a *Arrival) confirm(ctx context.Context) error {
	return a.engine.Amend(ctx, a.helper, a.settings, latestKeep, func(stored []byte, token int64) ([]byte, error) {
		if a.own.Number == "" {
			a.own.Number = fmt.Sprintf("%019d", token)
		}
		if own, err := a.compare(stored); own || err != nil {
			return nil, err
		}
		return json.Marshal(a.own)
	})
}

func (a *Arrival) compare(stored []byte) (own bool, superseded error) {
	var latest latestRecord
	now := time.Now()
	switch err := json.Unmarshal(stored, &latest); {
	case err == nil && latest.Number > a.own.Number:
		return false, &SupersededError{a.name, &latest.Owner}
	case latest.Number == a.own.Number:
		a.seen.Store(now.Unix())
		return true, nil
	case now.Sub(time.Unix(a.seen.Load(), 0)) > latestKeep-helperTimeout:
		return false, &SupersededError{Name: a.name}
	}
	return false, nil
}

// Wait calls wait, and ends its context when a later caller comes. wait calls granted when it has its locks, and must let
// them go if that fails.
func (a *Arrival) Wait(ctx context.Context, wait func(ctx context.Context, granted func() error) error) error {
	waiting, end := context.WithCancelCause(ctx)
	defer end(nil)
	watching, stopWatching := context.WithCancel(waiting)
	defer stopWatching()
	go func() {
		if superseded := a.watch(watching); superseded != nil {
			end(superseded)
		}
	}()
	began := false
	err := wait(waiting, func() error {
		stopWatching()
		err := a.confirm(ctx)
		began = err == nil
		return err
	})
	if err != nil && !began && ctx.Err() == nil && waiting.Err() != nil {
		return context.Cause(waiting)
	}
	return err
}

// watch returns a *SupersededError, or nil if ctx ends first. It puts back a record that has expired or was forgotten.
func (a *Arrival) watch(ctx context.Context) error {
	for background.Sleep(ctx, latestPoll) {
		record, err := a.engine.Recall(ctx, a.helper)
		if err != nil {
			continue
		}
		own, err := a.compare(record.Value)
		if !own && err == nil {
			err = a.confirm(ctx)
		}
		if superseded, ok := errors.AsType[*SupersededError](err); ok {
			return superseded
		}
	}
	return nil
}
