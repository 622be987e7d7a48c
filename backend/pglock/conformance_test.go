package pglock

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

// oddDefaults are settings that must make no difference.
var oddDefaults = []string{"default_transaction_isolation=serializable", "timezone=Pacific/Chatham", "datestyle=German", "intervalstyle=iso_8601"}

func TestConformance(t *testing.T) {
	t.Parallel()
	sqltest.Conformance(t, true, storesAt(pgrig.Start(t).URL(), onPool))
}

func TestThroughPgBouncerWithOddDefaults(t *testing.T) {
	t.Parallel()
	url := pgrig.Start(t, oddDefaults...).Bouncer(t)
	sqltest.Conformance(t, false, storesAt(url, onDB))
	sqltest.OpenProbe(t, url).WantFinding("notifications", driver.Warning, "pooler")
}

// It is not parallel, since the servers that other tests start would starve its short leases.
func TestOnOneServer(t *testing.T) {
	server := pgrig.Start(t)
	stores := storesAt(server.URL(), onPool)
	sqltest.Run(t, stores)
	for name, test := range map[string]func(*testing.T){
		"Format1IsReadAndWritten":             func(t *testing.T) { testFormat(t, server) },
		"Mark1IsRead":                         func(t *testing.T) { testMarkFormat(t, server) },
		"ARemovalWhoseReplyIsLostIsNotResent": func(t *testing.T) { testLostRemoval(t, server) },
		"URLsAsPeoplePasteThemWork":           func(t *testing.T) { testURLs(t, server) },
		"DiagnoseFindsWhatIsNotDurable":       func(t *testing.T) { testDurability(t, server) },
		"WithoutDDLRightsTheSchemaServes":     func(t *testing.T) { testWithoutDDL(t, server) },
		"HandOffsAreNotified":                 func(t *testing.T) { testNotifications(t, server) },

		"G2_AClientCutOffMidTransactionKeepsNoRow":          func(t *testing.T) { sqltest.CutOffMidTransaction(t, stores(t), server.Addr) },
		"G2_AScriptThatFailsKeepsNoRow":                     func(t *testing.T) { sqltest.CutOffMidHandOff(t, stores(t), server.Addr) },
		"G6_AnOvertakenRenewalShortensNothing":              func(t *testing.T) { sqltest.OvertakenRenewal(t, stores(t)) },
		"G9_AnAcquireThatIsAlreadyRunningMeetsItsTombstone": func(t *testing.T) { testRunningAcquire(t, stores(t)) },
		"G7_AnInsertThatIsAlreadyRunningMeetsTheFloor":      func(t *testing.T) { testRunningInsert(t, stores(t)) },
		"TheCommonCallsTakeFewRoundTrips":                   func(t *testing.T) { sqltest.FewRoundTrips(t, stores(t), server.Addr) },
		"G10_ALockedRowCostsOneLease":                       func(t *testing.T) { sqltest.LockedRow(t, stores) },
		"G10_AFullPgxpoolCostsNoLease":                      func(t *testing.T) { testFullPgxpool(t, server) },
		"G10_AFullDBCostsNoLease":                           func(t *testing.T) { testFullDB(t, server) },
		"APoolOfTwoIsEnough": func(t *testing.T) {
			store, pool := stores(t), newPool(t, server.URL()+"?pool_max_conns=2", sqltest.Direct)
			sqltest.ShareSmallPool(t, store, New(pool, WithTable(store.Table)), pool.Ping)
		},
		"G1_AnyIsolationLevelAndCollationWillDo": func(t *testing.T) {
			server.SQL(t, "CREATE DATABASE icu TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-u-ks-level1'")
			for _, level := range []string{"repeatable%20read", "serializable"} {
				store := storesAt(server.DatabaseURL("icu")+"?default_transaction_isolation="+level, onDB)(t)
				sqltest.Contend(t, store)
				sqltest.ListPages(t, store)
			}
		},
		"G1_EveryQueryModeWillDo": func(t *testing.T) {
			for _, mode := range []string{"cache_describe", "describe_exec", "exec", "simple_protocol"} {
				sqltest.Contend(t, storesAt(server.URL()+"?default_query_exec_mode="+mode, onPool)(t))
			}
		},
		"G2_AHalfSentBatchBlocksNoName":            func(t *testing.T) { testHalfSentBatch(t, server.URL()) },
		"G2_ALargeBatchHasTheServerProbeItsClient": func(t *testing.T) { testKeepAlive(t, stores(t)) },
		"TheListenerUsesBeforeConnectAndBacksOff":  func(t *testing.T) { testListenerHooks(t, server) },
		"AWaiterFarBackDoesNotListen":              func(t *testing.T) { testFarBack(t, server) },
		"AWrappedDriverPolls": func(t *testing.T) {
			sqltest.PollCheaply(t, storesAt(server.URL(), onWrappedDriver)(t), server.Addr)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// constructor is one of the ways to make a backend.
type constructor func(t *testing.T, url string, route drivertest.Route, opts ...Option) dibs.Backend

func storesAt(url string, construct constructor) sqltest.NewStore {
	return func(t *testing.T) sqltest.Store { return storeAt(t, url, sqltest.NewTable(), construct) }
}

func storeAt(t *testing.T, url, table string, construct constructor) sqltest.Store {
	admin := poolConfig(t, url, sqltest.Direct).ConnConfig
	admin.DefaultQueryExecMode = pgx.QueryExecModeExec
	return sqltest.Store{
		DB: closing(t, stdlib.OpenDB(*admin)), Table: table,
		Backend: func(t *testing.T, route drivertest.Route) dibs.Backend {
			return construct(t, url, route, WithTable(table), WithRecovery(time.Second))
		},
	}
}

func onPool(t *testing.T, url string, route drivertest.Route, opts ...Option) dibs.Backend {
	return New(newPool(t, url, route), opts...)
}

func onDB(t *testing.T, url string, route drivertest.Route, opts ...Option) dibs.Backend {
	return NewDB(closing(t, stdlib.OpenDB(*poolConfig(t, url, route).ConnConfig)), opts...)
}

// wrapped hides pgx, as tracing libraries do.
type wrapped struct{ sqldriver.Connector }

func (w wrapped) Driver() sqldriver.Driver { return struct{ sqldriver.Driver }{w.Connector.Driver()} }

func onWrappedDriver(t *testing.T, url string, route drivertest.Route, opts ...Option) dibs.Backend {
	return NewDB(closing(t, sql.OpenDB(wrapped{stdlib.GetConnector(*poolConfig(t, url, route).ConnConfig)})), opts...)
}

func poolConfig(t *testing.T, url string, route drivertest.Route) *pgxpool.Config {
	config, err := pgxpool.ParseConfig(url)
	sqltest.Must(t, err)
	config.MaxConns = min(config.MaxConns, 4)
	config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, route(addr))
	}
	return config
}

func newPool(t *testing.T, url string, route drivertest.Route) *pgxpool.Pool {
	pool, err := pgxpool.NewWithConfig(context.Background(), poolConfig(t, url, route))
	sqltest.Must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func closing(t *testing.T, db *sql.DB) *sql.DB {
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func testWithoutDDL(t *testing.T, server *pgrig.Server) {
	server.SQL(t, "CREATE ROLE app LOGIN PASSWORD 'pw'", "CREATE SCHEMA ops", "GRANT USAGE ON SCHEMA ops TO app")
	url := strings.Replace(server.URL(), "postgres@", "app:pw@", 1) + "?table=ops.Locks"
	_, err := dibs.Open(t.Context(), url)
	sqltest.WantError(t, err, dibs.ErrUnavailable, "Schema function")

	published, err := Schema(WithTable("ops.Locks"))
	sqltest.Must(t, err)
	server.SQL(t, published, published, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ops TO app")
	sqltest.HandOff(t, url)
}

func testNotifications(t *testing.T, server *pgrig.Server) {
	url := server.URL() + "?table=notified"
	holder, waiter := sqltest.OpenProbe(t, url), sqltest.OpenProbe(t, url+"&application_name=waiter")
	holder.WantFinding("notifications", driver.OK, "LISTEN")
	for range 2 {
		awaitNotifiedHandOff(t, holder, waiter)
		const sessions = "FROM pg_stat_activity WHERE application_name = 'waiter'"
		server.SQL(t, "SELECT pg_terminate_backend(pid, 60000) "+sessions)
		rig.Eventually(t, "the waiter has connected again", func() error { return waiter.Ping(t.Context()) })
	}
}
