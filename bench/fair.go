package main

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// A bare fair lock is the least that a database has to do for a durable queue with tokens. Joining
// and releasing take one round trip each. Every caller holds a server lock named by its ID, and
// its follower blocks on that, as a signal alone. It has no lease, survives no fault, and takes a
// connection for each goroutine.
const bareFairLock = "bare fair lock"

var errOutOfTurn = errors.New("the lock was not handed to the caller")

// ifHandedOff leaves a bare fair lock out unless each turn goes to another client. Elsewhere it is
// no limit, and MySQL would take the hot case's chain of more than 32 waits for a deadlock.
func (w workload) ifHandedOff(bare contender) []contender {
	if !w.names.contended() || w.names == oneName && w.goroutines > 1 {
		return nil
	}
	return []contender{bare}
}

// pooled lends each call one of n connections.
func pooled[C any](n int, connect func() C, lock func(ctx context.Context, conn C, name string, id int64, inside func()) error) lockFunc {
	conns := make(chan C, n)
	for range n {
		conns <- connect()
	}
	return func(ctx context.Context, name string, inside func()) error {
		conn := <-conns
		defer func() { conns <- conn }()
		return lock(ctx, conn, name, rand.Int64(), inside)
	}
}

const pgFairTables = `CREATE TABLE fair_locks (name text PRIMARY KEY, holder bigint, token bigint NOT NULL);
	CREATE TABLE fair_queue (name text, place bigserial, id bigint NOT NULL, PRIMARY KEY (name, place))`

// viaBarePostgres has the place wait for the disk, while its owner waits anyway, and not the hand-off.
func viaBarePostgres(url string, goroutines int) contender {
	const (
		take = `INSERT INTO fair_locks AS l VALUES ($1, $2, 1) ON CONFLICT (name) DO UPDATE SET holder = $2, token = l.token + 1
			WHERE l.holder IS NULL RETURNING pg_advisory_lock($2)`
		join = `INSERT INTO fair_queue (name, id) SELECT name, $2 FROM fair_locks WHERE name = $1 AND holder <> $2
			RETURNING coalesce((SELECT id FROM fair_queue WHERE name = $1 ORDER BY place DESC LIMIT 1), (SELECT holder FROM fair_locks WHERE name = $1)),
			pg_advisory_lock($2)`
		lockRow = "SELECT set_config('synchronous_commit', 'off', true) FROM fair_locks WHERE name = $1 FOR UPDATE"
		handOff = `WITH heir AS (DELETE FROM fair_queue WHERE name = $1 AND place = (SELECT min(place) FROM fair_queue WHERE name = $1) RETURNING id)
			UPDATE fair_locks SET holder = (SELECT id FROM heir), token = token + 1 WHERE name = $1 AND holder = $2
			RETURNING pg_advisory_xact_lock($2), pg_advisory_unlock($2)` // so the signal comes with the commit
	)
	lock := func(ctx context.Context, conn *pgx.Conn, name string, id int64, inside func()) error {
		var ahead, token int64
		var joining, waiting, releasing pgx.Batch
		joining.Queue(take, name, id)
		joining.Queue(join, name, id).Query(func(rows pgx.Rows) error {
			_, err := pgx.ForEachRow(rows, []any{&ahead, nil}, func() error { return nil })
			return err
		})
		if err := conn.SendBatch(ctx, &joining).Close(); err != nil {
			return err
		}
		if ahead != 0 {
			waiting.Queue("SELECT pg_advisory_xact_lock($1)", ahead)
			waiting.Queue("SELECT token FROM fair_locks WHERE name = $1 AND holder = $2", name, id).QueryRow(func(row pgx.Row) error { return row.Scan(&token) })
			if err := conn.SendBatch(ctx, &waiting).Close(); err != nil {
				return errors.Join(errOutOfTurn, err)
			}
		}
		inside()
		releasing.Queue(lockRow, name)
		releasing.Queue(handOff, name, id)
		return conn.SendBatch(ctx, &releasing).Close()
	}
	return contender{bareFairLock, func(t rig.T) lockFunc {
		return pooled(goroutines, func() *pgx.Conn {
			conn, err := pgx.Connect(background, url+"?plan_cache_mode=force_generic_plan&enable_seqscan=off")
			check(t, err)
			t.Cleanup(func() { _ = conn.Close(background) })
			return conn
		}, lock)
	}}
}

const mysqlFairTables = `CREATE TABLE dibs.fair_locks (name VARBINARY(255) PRIMARY KEY, holder BIGINT, token BIGINT NOT NULL);
	CREATE TABLE dibs.fair_queue (name VARBINARY(255), place BIGINT AUTO_INCREMENT, id BIGINT NOT NULL, PRIMARY KEY (name, place), KEY (place))`

// viaBareMySQL sends several statements at a time. The benchmark's names need no quoting.
func viaBareMySQL(dsn string, goroutines int) contender {
	const (
		join = `DO GET_LOCK('$id', 0); START TRANSACTION;
			INSERT INTO fair_locks VALUES ('$name', $id, 1) ON DUPLICATE KEY UPDATE token = token + (holder IS NULL), holder = COALESCE(holder, $id);
			SELECT COALESCE((SELECT id FROM fair_queue WHERE name = '$name' ORDER BY place DESC LIMIT 1), holder) INTO @ahead FROM fair_locks WHERE name = '$name';
			INSERT INTO fair_queue (name, id) SELECT '$name', $id FROM DUAL WHERE @ahead <> $id;
			COMMIT; SELECT @ahead`
		wait    = "DO GET_LOCK('$ahead', 3600), RELEASE_LOCK('$ahead'); SELECT token FROM fair_locks WHERE name = '$name' AND holder = $id"
		handOff = `START TRANSACTION; SELECT token INTO @token FROM fair_locks WHERE name = '$name' FOR UPDATE;
			UPDATE fair_locks SET holder = (SELECT id FROM fair_queue WHERE name = '$name' ORDER BY place LIMIT 1), token = token + 1 WHERE name = '$name' AND holder = $id;
			DELETE FROM fair_queue WHERE name = '$name' ORDER BY place LIMIT 1;
			COMMIT; DO RELEASE_LOCK('$id')`
	)
	lock := func(ctx context.Context, conn *sql.Conn, name string, id int64, inside func()) error {
		fill := strings.NewReplacer("$name", name, "$id", strconv.FormatInt(id, 10)).Replace
		var ahead, token int64
		if err := conn.QueryRowContext(ctx, fill(join)).Scan(&ahead); err != nil {
			return err
		}
		if ahead != id {
			if err := conn.QueryRowContext(ctx, strings.ReplaceAll(fill(wait), "$ahead", strconv.FormatInt(ahead, 10))).Scan(&token); err != nil {
				return errors.Join(errOutOfTurn, err)
			}
		}
		inside()
		_, err := conn.ExecContext(ctx, fill(handOff))
		return err
	}
	return contender{bareFairLock, func(t rig.T) lockFunc {
		db := sqlServer{"mysql", dsn + "?multiStatements=true", goroutines}.open(t)
		return pooled(goroutines, func() *sql.Conn {
			conn, err := db.Conn(background)
			check(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			_, err = conn.ExecContext(background, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
			check(t, err)
			return conn
		}, lock)
	}}
}
