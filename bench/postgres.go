package main

import (
	_ "github.com/dibs/dibs/backend/pglock" // and pgx's driver for database/sql
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
)

func startPostgres(t rig.T) store {
	server := pgrig.Start(t, "max_connections=1000")
	server.SQL(t, pgFairTables, "CREATE TABLE row_locks (name text PRIMARY KEY, owner text NOT NULL, expires timestamptz NOT NULL)")
	peers := func(w workload, via route) []contender {
		db := sqlServer{"pgx", via(server.URL()), w.goroutines}
		return append(w.ifHandedOff(viaBarePostgres(via(server.URL()), w.goroutines)),
			db.viaRowLock(`INSERT INTO row_locks VALUES ($1, $2, now() + interval '15 s')
			ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, expires = excluded.expires WHERE row_locks.expires < now()`,
				"DELETE FROM row_locks WHERE name = $1 AND owner = $2", func(error) bool { return false }),
			db.viaServerLock("pg_advisory_lock", "SELECT pg_advisory_lock(hashtextextended($1, 0))", "SELECT pg_advisory_unlock(hashtextextended($1, 0))"),
		)
	}
	return store{url: server.URL(), addrs: []string{server.Addr}, peers: peers}
}
