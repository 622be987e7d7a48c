package pglock

import (
	"context"
	"database/sql"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

// planning lets a statement keep one plan, whatever the size of its lists and of the tables. A plan
// that was made for an empty table outlives that state, and a scan that cannot be avoided now looks
// costly enough to start the JIT.
const planning = "SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true)"

// A transaction begins with two statements, which are one text unless they are in a pipeline.
const beginFirst, commit = "BEGIN ISOLATION LEVEL READ COMMITTED", "COMMIT"

var (
	beginSecond = planning + ", set_config('lock_timeout', '" + sqlstore.LockWait.String() + "', true), " +
		"set_config('idle_in_transaction_session_timeout', '" + sqlstore.AbandonAfter + "s', true)"

	// Unlike a SELECT, a SET reaches every server behind a proxy.
	begin = beginFirst + "; SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL lock_timeout = '" + sqlstore.LockWait.String() + "'; " +
		"SET LOCAL idle_in_transaction_session_timeout = '" + sqlstore.AbandonAfter + "s'"
)

// The server runs each statement of a pipeline as it arrives, and has no timeout for a client that
// is cut off before the next (G2). So a pipeline for one lock has to fit a packet. A batch fills
// several anyway.
const packetSize, statementSize, argSize = 1400, 80, 12

func fitsPacket(statements []sqlstore.Statement) bool {
	size := 0
	for _, statement := range statements {
		size += statementSize
		for _, arg := range statement.Args {
			size += argSize
			switch arg := arg.(type) {
			case string:
				size += len(arg)
			case []byte:
				size += len(arg)
			case []string:
				size += len(arg[0])
			}
		}
	}
	return size <= packetSize || len(statements) == 1
}

// pipeline is the dialect's Pipeline. It also spares a single statement the goroutine that
// database/sql starts for its rows.
func (s *server) pipeline(ctx context.Context, db sqlstore.Session, statements []sqlstore.Statement) (sent bool, err error) {
	inBatch := slices.ContainsFunc(statements, func(s sqlstore.Statement) bool { return isBatch(s.Args) })
	if s.direct.Load() == nil || !inBatch && !fitsPacket(statements) {
		return false, nil
	}
	var batch pgx.Batch
	if statements[0].Query == begin {
		batch.Queue(beginFirst)
		batch.Queue(beginSecond)
		statements = statements[1:]
	}
	for i, statement := range statements {
		if i == len(statements)-1 && isBatch(statement.Args) { // it may be outside a transaction
			batch.Queue(planning)
		}
		query, args := numbered(db.Expand(statement.Query), statement.Args)
		queued := batch.Queue(query, args...)
		if statement.Visit != nil {
			queued.Query(func(rows pgx.Rows) error { return statement.Scan(rows) })
		}
	}
	return true, db.On(ctx, func(conn *sql.Conn) error {
		return withPgx(conn, func(own *pgx.Conn) error { return sendBatch(ctx, own, &batch) })
	})
}

// sendBatch prepares BEGIN and COMMIT apart from the other statements. Pgpool-II sends those two to
// every server, and hangs if it has to look up a table meanwhile.
func sendBatch(ctx context.Context, conn *pgx.Conn, batch *pgx.Batch) error {
	for _, queued := range batch.QueuedQueries {
		if queued.SQL == beginFirst || queued.SQL == commit {
			if _, err := conn.Prepare(ctx, queued.SQL, queued.SQL); err != nil {
				return err
			}
		}
	}
	err := conn.SendBatch(ctx, batch).Close()
	if sqlState(err) == "26000" { // the application has discarded the prepared statements
		_ = conn.Close(ctx)
	}
	return err
}
