package mysqllock

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

func (l *locator) diagnose(ctx context.Context, db sqlstore.Session) []driver.Finding {
	var takesWrites bool
	if err := db.Get(ctx, "SELECT "+writable, nil, &takesWrites); !takesWrites || err != nil {
		return []driver.Finding{sqlstore.NotWritable(err), db.CheckClock(ctx)}
	}
	return []driver.Finding{
		checkDurability(ctx, db).Named("durability"), l.checkEngine(ctx, db).Named("engine"),
		checkReplication(ctx, db).Named("replication"), checkCluster(ctx, db).Named("cluster"), db.CheckClock(ctx),
	}
}

func checkDurability(ctx context.Context, db sqlstore.Session) driver.Finding {
	var flush, syncBinlog int
	var binlog bool
	switch err := db.Get(ctx, "SELECT @@innodb_flush_log_at_trx_commit, @@log_bin, @@sync_binlog", nil, &flush, &binlog, &syncBinlog); {
	case err != nil:
		return driver.CannotRead("the durability settings", err)
	case flush == 0 || flush == 2:
		return sqlstore.NotDurable(fmt.Sprint("innodb_flush_log_at_trx_commit is ", flush), "set innodb_flush_log_at_trx_commit = 1")
	case binlog && syncBinlog != 1:
		return sqlstore.NotDurable(fmt.Sprint("the binary log is on and sync_binlog is ", syncBinlog), "set sync_binlog = 1")
	}
	return sqlstore.Durable
}

func (l *locator) checkEngine(ctx context.Context, db sqlstore.Session) driver.Finding {
	switch table, err := l.withoutInnoDB(ctx, db); {
	case err != nil:
		return driver.CannotRead("the tables' engine", err)
	case table != "":
		return driver.Fail("the table "+table+" does not use InnoDB, and without its row locks two clients can hold a lock",
			"ALTER TABLE "+table+" ENGINE = InnoDB")
	}
	return driver.Passf("the tables use InnoDB")
}

func checkReplication(ctx context.Context, db sqlstore.Session) driver.Finding {
	replicas, err := countReplicas(ctx, db)
	if err != nil {
		return driver.CannotRead("the list of replicas", err)
	}
	semiSync, err := readVariables(ctx, db, "SHOW GLOBAL VARIABLES LIKE 'rpl_semi_sync_%'", "SHOW GLOBAL STATUS LIKE 'rpl_semi_sync_%'")
	acknowledging, _ := strconv.Atoi(semiSync["clients"])
	switch {
	case err != nil:
		return driver.CannotRead("the replication settings", err)
	case replicas == 0:
		return driver.Passf("no replica reads the binary log")
	case semiSync["status"] != "ON" || acknowledging < replicas:
		return driver.Warn("a replica is asynchronous: a failover to it can lose the latest tickets and results of Once, which no holder puts back",
			"turn on semi-synchronous replication, with the wait point AFTER_SYNC and a long timeout")
	case semiSync["wait_point"] != "AFTER_SYNC":
		return driver.Warn("the semi-synchronous wait point is "+semiSync["wait_point"]+", so clients see a commit before a replica has it: "+
			"a failover can lose a result of Once that was replayed already",
			"set rpl_semi_sync_master_wait_point, or on MySQL rpl_semi_sync_source_wait_point, to AFTER_SYNC")
	}
	return driver.Passf("commits wait up to %s ms for a semi-synchronous replica: after a failure, promote the replica that is furthest ahead", semiSync["timeout"])
}

// readVariables returns the names and values that SHOW statements list. The names of
// semi-synchronous replication are cut to the part that all releases share.
func readVariables(ctx context.Context, db sqlstore.Session, statements ...string) (map[string]string, error) {
	var name, value string
	values := map[string]string{}
	for _, statement := range statements {
		err := db.Each(ctx, statement, nil, []any{&name, &value}, func() { values[semiSyncPrefix.ReplaceAllString(name, "")] = value })
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

var semiSyncPrefix = regexp.MustCompile(`(?i)^rpl_semi_sync_(master|source)_`)

// checkCluster looks for servers whose row locks or clock are not those of every client.
func checkCluster(ctx context.Context, db sqlstore.Session) driver.Finding {
	variables, err := readVariables(ctx, db, "SHOW VARIABLES WHERE Variable_name IN ('version', 'tidb_txn_mode', 'wsrep_on', 'group_replication_single_primary_mode')")
	if err != nil {
		return driver.CannotRead("the cluster settings", err)
	}
	return judgeCluster(variables)
}

func judgeCluster(variables map[string]string) driver.Finding {
	switch tidb := strings.Contains(variables["version"], "TiDB"); {
	case tidb && variables["tidb_txn_mode"] != "pessimistic":
		return driver.Warn("this is TiDB without pessimistic transactions, so it neither locks rows nor gives READ COMMITTED, and no guarantee holds",
			"SET GLOBAL tidb_txn_mode = 'pessimistic', or keep the locks in another store")
	case tidb:
		return driver.Warn("this is TiDB, on which dibs is not tested: each node judges leases by its own clock, so if they differ two clients can hold a lock",
			"send all clients to one node, or keep the locks in another store")
	case variables["wsrep_on"] == "ON" || variables["group_replication_single_primary_mode"] == "OFF":
		return driver.Warn("this is one of several nodes that take writes, and its row locks do not reach the others: with clients on two, no guarantee holds",
			"send all clients to one node")
	}
	return driver.Passf("this is no Galera node, multi-primary group or TiDB")
}

func countReplicas(ctx context.Context, db sqlstore.Session) (replicas int, err error) {
	var binlog, mariaDB bool
	if err := db.Get(ctx, "SELECT @@log_bin, VERSION() LIKE '%MariaDB%'", nil, &binlog, &mariaDB); err != nil || !binlog {
		return 0, err
	}
	query := "SHOW REPLICAS"
	if mariaDB {
		query = "SHOW REPLICA HOSTS"
	}
	err = db.Each(ctx, query, nil, nil, func() { replicas++ })
	return replicas, err
}
