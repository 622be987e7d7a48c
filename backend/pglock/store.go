package pglock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/searchpath"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

const (
	quote = `"`

	standbyAwaited = "current_setting('synchronous_standby_names') <> ''"
)

// server is what a store knows of the way to its database.
type server struct {
	pool    sqlstore.Pool
	locator locator
	isPgx   bool

	outside *sql.DB // connections that are not the pool's

	// direct is set if a connection keeps its server process, so that it can
	// prepare statements and listen. It holds what a new connection needs.
	direct atomic.Pointer[pgx.ConnConfig]

	readCommitted atomic.Bool // is the default isolation level

	startupPath atomic.Pointer[string] // the search_path in pgx's configuration
	hookPath    searchpath.Configured  // may be nil

	monitor monitor
}

func (s *server) store(with sqlstore.Settings, client driver.Listener) *sqlstore.Store {
	s.locator = locator{with.Tables, s.configuredPath}
	return sqlstore.New(s.pool, &sqlstore.Dialect{
		Tables:     with.Tables,
		Schema:     schema,
		Now:        "statement_timestamp()",
		ReadTime:   "(date_part('epoch', %s) * 1000000)::bigint", // out of reach of DateStyle
		TimeLayout: sqlstore.ZonelessTime + "+00",
		Writable:   "true",
		Begin:      []string{begin},
		Commit:     []string{commit},
		Rollback:   []string{"ROLLBACK"},
		Rows:       rows,
		Pipeline:   s.pipeline,
		OnConflict: sqlstore.OnConflict,
		Lock:       lock,
		OnPrimary:  onPrimary,
		Heartbeat:  heartbeat,
		Standby:    sqlstore.Standby{Awaited: standbyAwaited, CatchUp: onPrimary("SELECT FROM {meta} FOR KEY SHARE", 0)},
		Replicas:   &s.monitor,
		Recovery: sqlstore.Recovery{
			Time: with.Recovery, Server: serverFingerprint, Observe: s.monitor.observe,
			Durably: "SET LOCAL synchronous_commit = on",
		},
		Classify:    classify,
		Diagnose:    s.diagnose,
		Bind:        s.bind,
		ProbeServer: s.probeServer,
		Locator:     s.locator,
		FastPaths:   s,
		Signals:     s,
	}, client)
}

func lock(selection string, wait time.Duration) string {
	if wait > 0 {
		// The wait is rounded, since each distinct text is prepared on each connection.
		wait = max(wait.Truncate(sqlstore.LockWait), sqlstore.LockWait)
		return fmt.Sprintf("SELECT %s AND (SELECT set_config('lock_timeout', '%d', true)) <> '' ORDER BY 1 FOR UPDATE", selection, wait.Milliseconds())
	}
	return "SELECT " + selection + " FOR UPDATE SKIP LOCKED"
}

// onPrimary adds a write that changes nothing. Should a standby get the query all
// the same, it refuses it.
func onPrimary(query string, _ int) string {
	return "WITH on_primary AS (UPDATE {meta} SET format = format WHERE false) " + query
}

// probeServer finds out whether a pooler is in between. A pooler gives its clients process IDs
// that differ from the server's.
func (s *server) probeServer(ctx context.Context, db sqlstore.Session) error {
	if !s.isPgx {
		return nil
	}
	err := db.On(ctx, func(conn *sql.Conn) error {
		return withPgx(conn, func(own *pgx.Conn) error {
			var pid uint32
			var fresh bool
			err := own.QueryRow(ctx, "SELECT pg_backend_pid(), "+freshSnapshots, pgx.QueryExecModeExec).Scan(&pid, &fresh)
			s.readCommitted.Store(fresh)
			config := own.Config()
			s.startupPath.Store(new(config.RuntimeParams["search_path"]))
			if err == nil && pid == own.PgConn().PID() {
				s.direct.Store(config)
			}
			return err
		})
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// configuredPath is the searchpath.Configured. A pooler may pass on a URL's path with a SET.
func (s *server) configuredPath(ctx context.Context, present string) (sql.NullString, error) {
	path := s.startupPath.Load()
	isSet := path != nil && *path != ""
	if isSet && strings.ReplaceAll(*path, " ", "") == strings.ReplaceAll(present, " ", "") {
		return sql.NullString{String: present, Valid: true}, nil
	}
	if s.hookPath == nil {
		return sql.NullString{}, nil
	}
	return s.hookPath(ctx, present)
}

// sqlState returns the code of a server's error, from any of the usual drivers.
func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

func classify(err error) sqlstore.Fault {
	switch sqlState(err) {
	case "55P03":
		return sqlstore.Blocked
	case "40001", "40P01": // serialization failure, deadlock
		return sqlstore.Contention
	case "23505", "42P07", "42710": // another client is making the same tables
		return sqlstore.Contention
	case "42P01":
		return sqlstore.NoTable
	case "42703":
		return sqlstore.NoColumn
	case "25006":
		return sqlstore.ReadOnly
	case "42501":
		return sqlstore.Denied
	}
	return sqlstore.OtherFault
}
