package mysqllock

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/sqlstore"
)

// The clock of these statements is stale after a wait for a row, which is safe:
// it makes a lock look held for longer, and a new deadline is still a full TTL
// from when the client sent the call. LAST_INSERT_ID puts the token in the reply.
const (
	usable     = "(SELECT format FROM {meta} WHERE id = 1) = 1 AND " + writable
	deadline   = "UTC_TIMESTAMP(6) + INTERVAL ? MICROSECOND"
	clockToken = "64 * TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"

	// A row that has had a token is above the floor that it started from.
	takeRow = `UPDATE {locks} SET claim_id = ?, mode = 'exclusive', host = ?, pid = ?, label = ?,
		since = UTC_TIMESTAMP(6), expires = ` + deadline + `, token = LAST_INSERT_ID(GREATEST(token + 64, ` + clockToken + `))
		WHERE name = ? AND token > 0 AND claims = 0 AND expires <= UTC_TIMESTAMP(6) AND ` + usable

	// The shared lock keeps the floor from rising until the row is there.
	takeNewRow = `INSERT IGNORE INTO {locks} (claim_id, mode, host, pid, label, since, expires, token, name)
		SELECT ?, 'exclusive', ?, ?, ?, UTC_TIMESTAMP(6), ` + deadline + `, LAST_INSERT_ID(GREATEST(token_floor + 64, ` + clockToken + `)), ?
		FROM {meta} WHERE id = 1 AND format = 1 AND ` + writable + ` LOCK IN SHARE MODE`

	free = `UPDATE {locks} SET claim_id = '', mode = '', host = '', pid = 0, label = '', since = UTC_TIMESTAMP(6), expires = UTC_TIMESTAMP(6)
		WHERE name = ? AND claim_id = ? AND claims = 0 AND expires > UTC_TIMESTAMP(6) AND ` + usable
)

// shortcuts are the sqlstore.Shortcuts.
type shortcuts struct {
	db       *sql.DB
	tables   sqlstore.Tables
	prepared sync.Map // *sql.Stmt by query
}

func (s *shortcuts) Take(ctx context.Context, _ sqlstore.Session, req driver.Request) (int64, error) {
	for _, query := range []string{takeRow, takeNewRow} {
		result, err := s.exec(ctx, query, req.ID, req.Owner.Host, req.Owner.PID, req.Owner.Label, req.TTL.Microseconds(), req.Name)
		if err != nil {
			return 0, err
		}
		if taken, _ := result.RowsAffected(); taken > 0 {
			return result.LastInsertId()
		}
	}
	return 0, nil
}

func (s *shortcuts) Free(ctx context.Context, _ sqlstore.Session, req driver.Request) (int64, error) {
	result, err := s.exec(ctx, free, req.Name, req.ID)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (s *shortcuts) Extend(ctx context.Context, db sqlstore.Session, ttl time.Duration, names, ids []string) (int64, error) {
	marks := sqlstore.Marks(len(names))
	return db.Exec(ctx, "UPDATE {locks} FORCE INDEX (PRIMARY) SET expires = "+deadline+
		" WHERE name IN "+marks+" AND claim_id IN "+marks+" AND expires > UTC_TIMESTAMP(6) AND "+usable,
		append([]any{ttl.Microseconds()}, sqlstore.Args(names, ids)...)...)
}

func (s *shortcuts) exec(ctx context.Context, query string, args ...any) (sql.Result, error) {
	statement, ok := s.prepared.Load(query)
	if !ok {
		fresh, err := s.db.PrepareContext(ctx, s.tables.Expand(query))
		if err != nil {
			return nil, err
		}
		if statement, ok = s.prepared.LoadOrStore(query, fresh); ok {
			_ = fresh.Close()
		}
	}
	return statement.(*sql.Stmt).ExecContext(ctx, asBytes(args...)...)
}

func (s *shortcuts) close() {
	for _, statement := range s.prepared.Range {
		_ = statement.(*sql.Stmt).Close()
	}
}
