package pglock

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

// freshSnapshots is the condition that a statement sees all that was committed before
// it, even if it is not the first of its pipeline.
const freshSnapshots = "current_setting('transaction_isolation') = 'read committed'"

// planning lets a pipeline's statements keep one plan, whatever the size of their lists
// and of the tables.
const planning = "SELECT set_config('lock_timeout', $1, true), set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true), " +
	"set_config('plan_cache_mode', 'force_generic_plan', true)"

// statement is a query whose rows are each scanned into dest and then visited.
type statement struct {
	query      string
	args, dest []any
	visit      func()
}

func (s *server) pipelines() bool { return s.direct.Load() != nil && s.readCommitted.Load() }

// maxLateText bounds the users' text in a pipeline that goes on after it has locked a
// row, so that it is one packet. The server runs each statement as it arrives, and has
// no timeout for a client that is cut off before the next (G2).
const maxLateText = 250

func (s *server) pipelinesAfterLocking(name string, owner driver.Owner) bool {
	return s.pipelines() && len(name)+len(owner.Host)+len(owner.Label) <= maxLateText
}

// pipeline runs statements as one transaction, in one round trip. It waits for a row
// for lockTimeout at most.
func pipeline(ctx context.Context, db sqlstore.Session, lockTimeout string, statements ...statement) error {
	var batch pgx.Batch
	batch.Queue(planning, lockTimeout)
	return send(ctx, db, &batch, statements...)
}

func send(ctx context.Context, db sqlstore.Session, batch *pgx.Batch, statements ...statement) error {
	for _, s := range statements {
		queued := batch.Queue(numbered(db.Expand(s.query), len(s.args)), s.args...)
		if s.visit != nil {
			queued.Query(func(rows pgx.Rows) error {
				_, err := pgx.ForEachRow(rows, s.dest, func() error {
					s.visit()
					return nil
				})
				return err
			})
		}
	}
	return db.On(ctx, func(conn *sql.Conn) error {
		return withPgx(conn, func(own *pgx.Conn) error { return own.SendBatch(ctx, batch).Close() })
	})
}

// run sends one statement about claims, in the cheapest way that the connection allows.
func (s *server) run(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims, one statement) error {
	switch {
	case !s.pipelines():
		return db.Each(ctx, one.query, one.args, one.dest, one.visit)
	case len(claims.IDs) > 1:
		return pipeline(ctx, db, noWait, one)
	}
	return send(ctx, db, &pgx.Batch{}, one) // database/sql would start a goroutine for the rows
}
