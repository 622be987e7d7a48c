package mysqllock

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

const (
	usualDSN   = "?interpolateParams=true"
	scriptsDSN = "?multiStatements=true"
	oddDSN     = "?multiStatements=true&clientFoundRows=true&parseTime=true&loc=Pacific%2FChatham&charset=latin1&sql_safe_updates=1"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	sqltest.Conformance(t, true, storesAt(mysqlrig.Start(t), usualDSN))
}

func TestWithOddDefaults(t *testing.T) {
	t.Parallel()
	server := mysqlrig.Start(t, "--transaction-isolation=SERIALIZABLE", "--default-time-zone=-09:30", "--completion-type=CHAIN",
		"--sql-mode=ANSI,NO_BACKSLASH_ESCAPES,TRADITIONAL", "--default-storage-engine=MyISAM", "--loose-innodb-snapshot-isolation=ON",
		"--collation-server=utf8mb4_general_ci", "--character-set-server=utf8mb4")
	sqltest.Conformance(t, false, storesAt(server, oddDSN))
	t.Run("Format1IsReadAndWritten", func(t *testing.T) { testFormat(t, server, oddDSN) })
}

// It is not parallel, since the servers that other tests start would starve its short leases.
func TestOnOneServer(t *testing.T) {
	server := mysqlrig.Start(t)
	stores := storesAt(server, usualDSN)
	sqltest.Run(t, stores)
	isolation := "transaction_isolation"
	if server.MariaDB {
		isolation = "tx_isolation"
	}
	for name, test := range map[string]func(*testing.T){
		"Format1IsReadAndWritten":         func(t *testing.T) { testFormat(t, server, usualDSN) },
		"URLsAsPeoplePasteThemWork":       func(t *testing.T) { testURLs(t, server) },
		"WithoutDDLRightsTheSchemaServes": func(t *testing.T) { testWithoutDDL(t, server) },
		"OneQueryPollsForAllWaiters":      func(t *testing.T) { sqltest.PollCheaply(t, stores(t), server.Addr) },

		"G2_AClientCutOffMidTransactionKeepsNoRow": func(t *testing.T) { sqltest.CutOffMidTransaction(t, stores(t), server.Addr) },
		"G6_AnOvertakenRenewalShortensNothing":     func(t *testing.T) { sqltest.OvertakenRenewal(t, storesAt(server, "?clientFoundRows=true")(t)) },
		"G9_AnAcquireThatIsAlreadyRunningMeetsItsTombstone": func(t *testing.T) {
			for _, level := range []string{"READ-COMMITTED", "REPEATABLE-READ"} {
				sqltest.RaceTombstones(t, storesAt(server, "?"+isolation+"='"+level+"'")(t))
			}
		},
		"G9_SafeUpdatesDoNotStopTheSweep":              func(t *testing.T) { sqltest.SweepInRounds(t, storesAt(server, "?sql_safe_updates=1")(t)) },
		"G10_ALockedRowCostsOneLease":                  func(t *testing.T) { sqltest.LockedRow(t, stores) },
		"G2_AScriptThatFailsKeepsNoRow":                func(t *testing.T) { sqltest.CutOffMidHandOff(t, storesAt(server, scriptsDSN)(t), server.Addr) },
		"G11_BehindASplitterDecisionsRestOnThePrimary": func(t *testing.T) { testSplitter(t, server) },
		"TheCommonCallsTakeFewRoundTrips": func(t *testing.T) {
			sqltest.FewRoundTrips(t, storesAt(server, scriptsDSN)(t), server.Addr)
			if server.MariaDB { // which has blocks
				sqltest.FewRoundTrips(t, stores(t), server.Addr)
			}
		},
		"G1_AConnectionThatIsReplacedMidTransactionWritesNothing": func(t *testing.T) { testReplacedConnection(t, server) },
		"G1_AProxySeesTheTransactionThatWritesAResult":            func(t *testing.T) { testReplacedBeforeResult(t, server) },
		"SignalLocks": func(t *testing.T) { testSignalLocks(t, server) },
		"G10_AFullDBCostsNoLease": func(t *testing.T) {
			for _, size := range []int{1, 4} {
				store, db := stores(t), openDB(t, server.DSN(), sqltest.Direct)
				sqltest.FullDB(t, db, size, New(db, WithTable(store.Table)))
			}
		},
		"APoolOfTwoIsEnoughAndKeepsItsSettings": func(t *testing.T) {
			store, db := stores(t), openDB(t, server.DSN()+"?wait_timeout=1234", sqltest.Direct)
			db.SetMaxOpenConns(2)
			sqltest.ShareSmallPool(t, store, New(db, WithTable(store.Table)), func(ctx context.Context) error {
				var timeout int
				if err := db.QueryRowContext(ctx, "SELECT @@wait_timeout").Scan(&timeout); err != nil || timeout == 1234 {
					return err
				}
				return errors.New("the application's wait_timeout was changed")
			})
		},
		"G1_AnyIsolationLevelWillDo": func(t *testing.T) {
			for _, level := range []string{"READ-UNCOMMITTED", "READ-COMMITTED", "SERIALIZABLE"} {
				sqltest.Contend(t, storesAt(server, "?"+isolation+"='"+level+"'")(t))
			}
		},
		"APoolWithoutAutocommitIsRefused": func(t *testing.T) {
			err := storesAt(server, "?autocommit=0")(t).Client(t).Do(t.Context(), "n", sqltest.Nothing)
			sqltest.WantError(t, err, dibs.ErrInvalid, "autocommit=1")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func storesAt(server *mysqlrig.Server, params string) sqltest.NewStore {
	return func(t *testing.T) sqltest.Store { return storeAt(t, server.DSN(), params, sqltest.NewTable()) }
}

func storeAt(t *testing.T, dsn, params, table string) sqltest.Store {
	return sqltest.Store{
		DB: openDB(t, dsn, sqltest.Direct), Table: table,
		Backend: func(t *testing.T, route drivertest.Route) dibs.Backend {
			return New(openDB(t, dsn+params, route), WithTable(table), WithRecovery(time.Second))
		},
	}
}

func openDB(t *testing.T, dsn string, route drivertest.Route) *sql.DB {
	config, err := mysql.ParseDSN(dsn)
	sqltest.Must(t, err)
	config.Logger = &mysql.NopLogger{}
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, route(addr))
	}
	connector, err := mysql.NewConnector(config)
	sqltest.Must(t, err)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func testWithoutDDL(t *testing.T, server *mysqlrig.Server) {
	server.SQL(t, "CREATE DATABASE ops", "CREATE USER app IDENTIFIED BY 'pw'", "GRANT SELECT, INSERT, UPDATE, DELETE ON ops.* TO app")
	url := "mysql://app:pw@" + server.Addr + "?table=ops.Locks"
	_, err := dibs.Open(t.Context(), url)
	sqltest.WantError(t, err, dibs.ErrUnavailable, "Schema function")

	published, err := Schema(WithTable("ops.Locks"))
	sqltest.Must(t, err)
	server.SQL(t, published+published)
	sqltest.HandOff(t, url)
}
