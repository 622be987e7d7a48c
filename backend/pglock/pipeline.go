package pglock

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

// planning lets a statement keep one plan, whatever the size of its lists and of the tables. A plan
// that was made for an empty table outlives that state, and a scan that cannot be avoided now looks
// costly enough to start the JIT.
const planning = "SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true)"

// A pipeline has BEGIN and COMMIT by these names, as prepared statements.
const preparedBegin, preparedCommit = "dibs_BEGIN", "dibs_COMMIT"

const (
	beginFirst = "BEGIN ISOLATION LEVEL READ COMMITTED"
	commit     = "COMMIT"
)

var (
	// begin is for statements that go one by one. Unlike a SELECT, a SET reaches every server behind a proxy.
	begin = beginFirst + "; SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL lock_timeout = '" + sqlstore.LockWait.String() + "'; " +
		"SET LOCAL idle_in_transaction_session_timeout = '" + sqlstore.AbandonAfter + "s'"

	beginSettings = planning + ", set_config('lock_timeout', '" + sqlstore.LockWait.String() + "', true), " +
		"set_config('idle_in_transaction_session_timeout', '" + sqlstore.AbandonAfter + "s', true)"
)

// The server runs each statement of a pipeline as it arrives, and has no idle timeout for a client that
// stops before the next (G2). So a pipeline has to fit a packet. That for a batch may be longer if the
// server can bound its transaction, and it then has the server probe the connection too.
const (
	packetSize, statementSize, argSize = 1300, 80, 12

	keepAlive = "SELECT set_config('tcp_keepalives_idle', '1', true), set_config('tcp_keepalives_interval', '1', true), " +
		"set_config('tcp_keepalives_count', '1', true), set_config('tcp_user_timeout', '" + sqlstore.AbandonAfter + "s', true), " +
		"CASE WHEN current_setting('transaction_timeout', true) = '0' THEN set_config('transaction_timeout', '" + sqlstore.AbandonAfter + "s', true) END"
)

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
				size += len(strings.Join(arg, `","`))
			}
		}
	}
	return size <= packetSize || len(statements) == 1
}

// boundsTransactions reports whether the server has transaction_timeout, which came with PostgreSQL 17.
func boundsTransactions(ctx context.Context, db sqlstore.Session) bool {
	var major int
	err := db.On(ctx, func(conn *sql.Conn) error {
		return withPgx(conn, func(own *pgx.Conn) error {
			_, err := fmt.Sscanf(own.PgConn().ParameterStatus("server_version"), "%d", &major)
			return err
		})
	})
	return err == nil && major >= 17
}

// pipelines reports whether statements are prepared, and go to a server process that keeps them.
func (s *server) pipelines() bool {
	config := s.direct.Load()
	return config != nil && config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement
}

// mayPipeline reports whether statements can go in one round trip.
func (s *server) mayPipeline(ctx context.Context, db sqlstore.Session, statements []sqlstore.Statement) bool {
	hasBatch := slices.ContainsFunc(statements, func(s sqlstore.Statement) bool { return isBatch(s.Args) })
	return s.pipelines() && (fitsPacket(statements) || hasBatch && boundsTransactions(ctx, db))
}

// pipeline is the dialect's Pipeline. It also spares a single statement the goroutine that
// database/sql starts for its rows.
func (s *server) pipeline(ctx context.Context, db sqlstore.Session, statements []sqlstore.Statement) (sent bool, err error) {
	if !s.mayPipeline(ctx, db, statements) {
		return false, nil
	}
	var batch pgx.Batch
	fits := fitsPacket(statements)
	if statements[0].Query == begin {
		batch.Queue(preparedBegin)
		batch.Queue(beginSettings)
		statements = statements[1:]
	}
	if !fits {
		batch.Queue(keepAlive)
	}
	for i, statement := range statements {
		if i == len(statements)-1 && isBatch(statement.Args) && !db.InTransaction() { // a transaction has it already
			batch.Queue(planning)
		}
		query, args := numbered(db.Expand(statement.Query), statement.Args)
		if query == commit {
			query = preparedCommit
		}
		queued := batch.Queue(query, args...)
		if statement.Visit != nil {
			queued.Query(func(rows pgx.Rows) error { return statement.Scan(rows) })
		}
	}
	return true, db.On(ctx, func(conn *sql.Conn) error {
		return withPgx(conn, func(own *pgx.Conn) error {
			if db.InTransaction() {
				if err := prepareTransactions(ctx, own); err != nil {
					return err
				}
			}
			return own.SendBatch(ctx, &batch).Close()
		})
	})
}

// prepareTransactions prepares BEGIN and COMMIT once, apart from other statements. Pgpool-II sends
// those two to every server, and hangs if it has to look up a table meanwhile.
func prepareTransactions(ctx context.Context, conn *pgx.Conn) error {
	if _, err := conn.Prepare(ctx, preparedBegin, beginFirst); err != nil {
		return err
	}
	_, err := conn.Prepare(ctx, preparedCommit, commit)
	return err
}
