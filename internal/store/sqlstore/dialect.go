// Package sqlstore is the driver.Driver that SQLite, PostgreSQL and MySQL share.
//
// Each name has one row in the lock table, which holds its last token and its
// exclusive holder. Waiters and all other holders have a row each in the claim
// table. A transaction locks the rows of some names, reads the
// database's clock, lets package lockstate decide, and writes what changed.
//
// A released name keeps its row until the sweeper deletes it, which it does only
// once the token floor covers the row's token. A new row starts above the floor,
// so tokens never go back. They also keep up with the clock in microseconds,
// which covers a row that was deleted by hand or lost with a failover.
package sqlstore

import (
	"context"
	"database/sql"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

const (
	// Format is the version of the stored format.
	Format = 1

	// AbandonAfter is how many seconds a server waits for a client in the middle
	// of a transaction, so that a frozen or cut-off one cannot keep rows locked (G2).
	AbandonAfter = "2"

	// LockWait is how long a lane waits for a row that someone has locked.
	LockWait = 100 * time.Millisecond

	// ZonelessTime is the layout of a time in UTC where no zone is stored.
	ZonelessTime = "2006-01-02 15:04:05.000000"
)

// Dialect is what differs between the databases. Its SQL has ? for a parameter,
// and may use the placeholders of Tables.
type Dialect struct {
	Tables Tables
	Schema string // statements that end in ";\n" and can be run again

	Now        string // the time at which the statement began
	ReadTime   string // a format that makes a time column scan as Unix microseconds or as ZonelessTime
	TimeLayout string // of a time in UTC as a parameter

	Writable string // a condition that is false where the server would let a write through to a replica

	// After Begin, each statement sees all that was committed before it. The others also undo what
	// it did to the connection.
	Begin, Commit, Rollback []string

	Bind func(query string, args []any) (string, []any)       // adapts a statement to the SQL driver
	Rows func(columns []string, values []any) (string, []any) // is what follows the columns of an INSERT

	// OnConflict ends an INSERT so that it locks a row that has the same key, and
	// overwrites these columns, if any.
	OnConflict func(key string, columns []string) string

	// Lock makes a SELECT that locks its rows. selection is the text from after SELECT to the end of a
	// WHERE clause. The statement waits up to wait for locked rows, or with 0 passes over them. Lock
	// is nil if Begin locks the whole database.
	Lock func(selection string, wait time.Duration) string

	// ByKey, if not nil, is what follows FROM to pick the rows with these keys.
	// It is for a database that might scan the table, and wait for other rows.
	ByKey func(table, key string, keys []string) (string, []any)

	// OnPrimary, if not nil, makes a SELECT look like a write to a proxy that sends
	// reads to replicas. The SELECT does not end in ORDER BY or LIMIT.
	OnPrimary func(query string, columns int) string

	// Pipeline, if not nil, is Session.Send in one round trip, on a session that has a connection. It
	// reports false if it has sent nothing, and the statements have to go one by one.
	Pipeline func(context.Context, Session, []Statement) (sent bool, err error)

	// Heartbeat updates the claim table with HeartbeatSet and HeartbeatWhere, unless the row is
	// locked, and returns how many rows it changed. It need not be durable.
	Heartbeat func(context.Context, Session, Heartbeat) (int64, error)

	// Prepare has a write prepared if Bind leaves it any parameters, so that the SQL driver does not
	// paste them into its text.
	Prepare bool

	Standby Standby

	Recovery Recovery
	Replicas Replicas // may be nil

	Classify func(error) Fault
	Diagnose func(context.Context, Session) []driver.Finding

	// The rest may be nil.
	ProbeServer func(context.Context, Session) error // runs before the first other statement
	Locator     Locator
	FastPaths   FastPaths
	Signals     Signals
	SignalLocks SignalLocks

	checked atomic.Pointer[checked] // nil before the first check of the incarnation
}

// singleWriter reports whether the database has one write lock for all its rows.
func (d *Dialect) singleWriter() bool { return d.Lock == nil }

// Standby is for a database that can show a commit which its synchronous standby
// does not have, after the wait for that was cut short.
type Standby struct {
	Awaited string // the condition that commits wait for a standby
	CatchUp string // a statement that returns once the standby has all that is committed
}

// Heartbeat is a waiter's heartbeat. Its times are in the dialect's layout.
type Heartbeat struct {
	ID            string
	Sent          int64
	Now, Deadline string
}

// These are the SET and WHERE clauses of a Heartbeat.
const (
	HeartbeatSet   = "expires = ?, stamp = ?"
	HeartbeatWhere = "claim_id = ? AND place > 0 AND expires > ? AND stamp <= ?"
)

// Args are the parameters of HeartbeatSet and HeartbeatWhere.
func (b Heartbeat) Args() []any { return []any{b.Deadline, b.Sent, b.ID, b.Now, b.Sent} }

// Fault is what an error from the database means to the store.
type Fault int

// The faults. All but OtherFault promise that the statement changed nothing.
const (
	OtherFault Fault = iota
	Contention       // trying again will help
	Blocked          // a row stayed locked
	NoTable
	NoColumn
	ReadOnly
	Denied
)

// Signals carry hand-offs between clients, which otherwise poll for them.
type Signals interface {
	// Signal has the hand-offs delivered when its transaction commits.
	Signal(handOffs []driver.HandOff) Statement

	// Source returns where to get a connection for listening, apart from the
	// store's pool. It is nil if listening cannot work.
	Source() *sql.DB

	// Subscribe has conn receive the client's signals. It may be repeated.
	Subscribe(ctx context.Context, conn *sql.Conn, clientID string) error

	// Unsubscribe undoes that.
	Unsubscribe(ctx context.Context, conn *sql.Conn, clientID string) error

	// Await returns the next signal, or nil once ctx has ended, which leaves conn
	// fit for use. It loses none that came during other statements.
	Await(ctx context.Context, conn *sql.Conn) (*Signal, error)
}

// Signal tells a waiter of a hand-off.
type Signal struct {
	driver.HandOff
	Durable bool // otherwise the waiter has to confirm it with a write
}

// OnConflict is Dialect.OnConflict for PostgreSQL and SQLite.
func OnConflict(key string, columns []string) string {
	clause := " ON CONFLICT (" + key + ") DO UPDATE SET "
	if len(columns) == 0 {
		return clause + key + " = excluded." + key + " WHERE false"
	}
	return clause + Assignments(columns, "excluded.", "")
}

// Assignments sets each column to its own name between before and after.
func Assignments(columns []string, before, after string) string {
	assignments := make([]string, len(columns))
	for i, column := range columns {
		assignments[i] = column + " = " + before + column + after
	}
	return strings.Join(assignments, ", ")
}
