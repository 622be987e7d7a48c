package main

import (
	"errors"

	"github.com/go-sql-driver/mysql"

	_ "github.com/dibs/dibs/backend/mysqllock"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
)

func startMariaDB(t rig.T) store { return storeOnMySQL(t, mysqlrig.Start(t, "--max-connections=1000")) }

func startMySQL(t rig.T) store {
	return storeOnMySQL(t, mysqlrig.StartMySQL(t, "--max-connections=1000"))
}

func storeOnMySQL(t rig.T, server *mysqlrig.Server) store {
	server.SQL(t, mysqlFairTables, "CREATE TABLE dibs.row_locks (name VARBINARY(255) PRIMARY KEY, owner VARBINARY(32) NOT NULL, expires DATETIME(6) NOT NULL)")
	peers := func(w workload, via route) []contender {
		db := sqlServer{"mysql", via(server.DSN()) + "?interpolateParams=true", w.goroutines}
		return append(w.ifHandedOff(viaBareMySQL(via(server.DSN()), w.goroutines)),
			db.viaRowLock(`INSERT INTO row_locks VALUES (?, ?, NOW(6) + INTERVAL 15 SECOND) ON DUPLICATE KEY UPDATE
			owner = IF(expires < NOW(6), VALUES(owner), owner), expires = IF(expires < NOW(6), VALUES(expires), expires)`,
				"DELETE FROM row_locks WHERE name = ? AND owner = ?",
				func(err error) bool { return errors.Is(err, &mysql.MySQLError{Number: 1213}) }),
			db.viaServerLock("GET_LOCK", "DO GET_LOCK(?, 3600)", "DO RELEASE_LOCK(?)"),
		)
	}
	return store{url: server.URL(), addrs: []string{server.Addr}, peers: peers}
}
