package mysqllock

import (
	"errors"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

func TestRestartsSettingsAndReplicas(t *testing.T) {
	t.Parallel()
	primary := mysqlrig.StartPrimary(t)
	t.Run("G5_HoldersRideOutACrash", func(t *testing.T) { sqltest.RideOut(t, primary.URL(), primary.Restart) })

	p := sqltest.OpenProbe(t, primary.URL())
	t.Run("DiagnoseFindsWhatIsNotDurable", func(t *testing.T) {
		p := sqltest.OpenProbe(t, primary.URL()+"?table=diagnosed")
		for _, check := range []string{"durability", "engine", "replication", "clock"} {
			p.WantFinding(check, driver.OK, "")
		}
		primary.SQL(t, "SET GLOBAL sync_binlog = 0")
		p.WantFinding("durability", driver.Warning, "sync_binlog is 0")
		primary.SQL(t, "SET GLOBAL innodb_flush_log_at_trx_commit = 2", "ALTER TABLE dibs.diagnosed_claims ENGINE = MyISAM")
		p.WantFinding("durability", driver.Warning, "innodb_flush_log_at_trx_commit is 2")
		p.WantFinding("engine", driver.Failed, "diagnosed_claims")
		sqltest.Refuse(t, errors.ErrUnsupported, map[string]string{primary.URL() + "?table=diagnosed": "ALTER TABLE diagnosed_claims ENGINE = InnoDB"})
	})

	t.Run("DiagnoseFindsAClockOffset", func(t *testing.T) {
		db := openDB(t, primary.DSN()+"?timestamp=1000000000", sqltest.Direct)
		sqltest.Attach(t, New(db)).WantFinding("clock", driver.Warning, "stepping")
	})

	replica := primary.StartReplica(t)

	t.Run("AReplicaSaysThatItIsReadOnlyEvenToAnAdministrator", func(t *testing.T) {
		for _, name := range []string{"n", "new"} {
			sqltest.WantError(t, sqltest.Open(t, replica.URL()).Do(t.Context(), name, sqltest.Nothing), dibs.ErrUnavailable, "replica")
		}
		sqltest.Refuse(t, dibs.ErrUnavailable, map[string]string{replica.URL() + "?table=missing": "replica"})
		sqltest.OpenProbe(t, replica.URL()).WantFinding("writable", driver.Failed, "replica")
	})

	p.AwaitFinding("replication", driver.Warning, "asynchronous")
	primary.SQL(t, "CREATE USER app", "GRANT ALL ON dibs.* TO app")
	sqltest.OpenProbe(t, "mysql://app@"+primary.Addr+"/dibs").WantFinding("replication", driver.Unknown, "denied")
	set := makeSemiSynchronous(t, primary, replica)
	set("wait_point = AFTER_COMMIT")
	p.AwaitFinding("replication", driver.Warning, "AFTER_COMMIT")
	set("wait_point = AFTER_SYNC")
	p.AwaitFinding("replication", driver.OK, "semi-synchronous")
}

// makeSemiSynchronous returns a way to change the primary's settings for that.
func makeSemiSynchronous(t *testing.T, primary, replica *mysqlrig.Server) (set func(assignment string)) {
	sender, receiver := "master", "slave"
	if !primary.MariaDB {
		sender, receiver = "source", "replica"
		primary.SQL(t, "SET sql_log_bin = 0", "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
		replica.SQL(t, "SET sql_log_bin = 0", "INSTALL PLUGIN rpl_semi_sync_replica SONAME 'semisync_replica.so'")
	}
	set = func(assignment string) { primary.SQL(t, "SET GLOBAL rpl_semi_sync_"+sender+"_"+assignment) }
	set("enabled = ON")
	replica.SQL(t, "SET GLOBAL rpl_semi_sync_"+receiver+"_enabled = ON", "STOP REPLICA", "START REPLICA")
	return set
}
