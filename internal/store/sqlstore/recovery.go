package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

// Recovery is a dialect's part in G13.
//
// A pool or a proxy can lead any statement to a new server. So each statement that grants compares
// the server's fingerprint, which is Server and the mark's digest, with the one that the client
// last checked. If they differ, a fast path does nothing, and a transaction has the client check
// the incarnation and starts over.
type Recovery struct {
	Time time.Duration // 0 turns it off

	// Server is a cheap expression for a text that is never NULL. It changes with the
	// incarnation, and with any setting that the mark has to know of before a grant.
	Server string

	// Observe calls Session.ReadMark, and fills in the rest.
	Observe func(context.Context, Session) (Observation, error)

	// Durably, if not empty, makes the commit of its transaction as durable as the server can.
	Durably string
}

// noFingerprint is the fingerprint where recovery is off.
const noFingerprint = "off"

var errUnchecked = errors.New("the server or its recovery mark has changed")

// checked is the outcome of a check of the incarnation.
type checked struct {
	fingerprint string
	mark        lockstate.Mark
	resumeAt    time.Time // the end of the recovery, on this host's clock
}

func (c *checked) recovering() bool { return time.Now().Before(c.resumeAt) }

// fingerprintColumn selects the fingerprint.
func (d *Dialect) fingerprintColumn() string {
	if d.Recovery.Time == 0 {
		return "'" + noFingerprint + "'"
	}
	return "CONCAT(" + d.Recovery.Server + ", ' ', COALESCE((SELECT mark.claim_id FROM {records} mark WHERE mark.name = '" + MarkName + "'), 'none'))"
}

// MayGrant is a condition for each fast path that grants, confirms or hands off a lock. It
// holds only in the incarnation that the client has checked, and not during a recovery.
// Its one parameter is Session.Fingerprint.
func (s Session) MayGrant() string { return s.dialect.fingerprintColumn() + " = ?" }

// Fingerprint is the parameter of MayGrant.
func (s Session) Fingerprint() string {
	if c := s.dialect.checked.Load(); c != nil && !c.recovering() {
		return c.fingerprint
	}
	return "closed"
}

// CheckIncarnation implements driver.Driver. It does not count as a call that overlaps
// another, or every holder would soon have a second connection.
func (s *Store) CheckIncarnation(ctx context.Context) error {
	return s.withTables(ctx, ordinary, func(ctx context.Context) error {
		return s.conns.orSpare(s.conns.renewalSpares, maxPoolWait)(ctx, func(conn *sql.Conn) error {
			return s.check(ctx, s.pool.With(conn))
		})
	})
}

func (s *Store) check(ctx context.Context, db Session) error {
	keeper := &markKeeper{store: s, db: db}
	seen, err := s.tracker.Check(ctx, keeper)
	if err == nil {
		s.dialect.checked.Store(&checked{keeper.last.fingerprint, seen.Mark, time.Now().Add(seen.Mark.Recovery(seen.Now))})
	} else if s.dialect.fault(err) == ReadOnly && db.conn != nil { // after a failover, a new connection may reach the primary
		Discard(db.conn)
	}
	return err
}

// whenChecked runs work, and again after a check whenever it meets another fingerprint.
func (s *Store) whenChecked(ctx context.Context, db Session, work func() error) error {
	for {
		if err := work(); !errors.Is(err, errUnchecked) {
			return err
		}
		if err := s.check(ctx, db); err != nil {
			return err
		}
	}
}

// recoveryAt returns how much longer a server with this fingerprint grants nothing.
func (d *Dialect) recoveryAt(fingerprint string, now time.Time) (time.Duration, error) {
	c := d.checked.Load()
	if c == nil || c.fingerprint != fingerprint {
		return 0, errUnchecked
	}
	return c.mark.Recovery(now), nil
}

// Restore implements driver.Driver.
func (s *Store) Restore(ctx context.Context, holders []driver.Holder) []driver.Renewal {
	requests := make([]*request, len(holders))
	for i, holder := range holders {
		r := &request{Request: holder.Request, ctx: ctx, token: holder.Token, missing: true}
		r.decide = func(state *lockstate.State, change *lockstate.Change) { r.missing = !state.Restore(change, holder) }
		requests[i] = r
	}
	return s.renewAll(ctx, requests, maxPoolWait)
}

// disconnected has the client check the incarnation after an error that may be a broken connection.
func (s *Store) disconnected() {
	if s.dialect.Recovery.Time > 0 {
		s.client.Disconnected()
	}
}
