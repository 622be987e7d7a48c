package pglock

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

func TestRestartAndFailover(t *testing.T) {
	t.Parallel()
	primary := pgrig.Start(t)
	t.Run("G5_HoldersRideOutACrash", func(t *testing.T) { sqltest.RideOut(t, primary.URL(), primary.Restart) })

	primary.SQL(t, "CREATE ROLE app LOGIN PASSWORD 'pw'", "GRANT ALL ON ALL TABLES IN SCHEMA public TO app")
	standby := primary.Standby(t, "fsync=off")
	awaitStandby := func(state string) {
		rig.Eventually(t, "the standby is "+state, func() error {
			if got := primary.SQL(t, "SELECT sync_state FROM pg_stat_replication"); got != state {
				return fmt.Errorf("it is %q", got)
			}
			return nil
		})
	}

	t.Run("AStandbySaysThatItIsReadOnly", func(t *testing.T) {
		sqltest.WantError(t, sqltest.Open(t, standby.URL()).Do(t.Context(), "n", sqltest.Nothing), dibs.ErrUnavailable, "standby")
		_, err := dibs.Open(t.Context(), standby.URL()+"?table=missing")
		sqltest.WantError(t, err, dibs.ErrUnavailable, "standby")
		sqltest.OpenProbe(t, standby.URL()).WantFinding("writable", driver.Failed, "standby")
	})

	t.Run("DiagnoseTellsSynchronousFromAsynchronous", func(t *testing.T) {
		awaitStandby("async")
		sqltest.OpenProbe(t, primary.URL()).WantFinding("replication", driver.Warning, "1 of 1")
		primary.SQL(t, "ALTER SYSTEM SET synchronous_standby_names = 'standby'", "SELECT pg_reload_conf()")
		awaitStandby("sync")
		sqltest.OpenProbe(t, primary.URL()).WantFinding("replication", driver.OK, "synchronous")
		sqltest.OpenProbe(t, primary.URL()+"?synchronous_commit=local").WantFinding("replication", driver.Warning, "1 of 1")
		sqltest.OpenProbe(t, strings.Replace(primary.URL(), "postgres@", "app:pw@", 1)).WantFinding("replication", driver.OK, "synchronous")
	})

	t.Run("G1_LocksSurviveThePromotionOfASynchronousStandby", func(t *testing.T) {
		primary.SQL(t, "ALTER SYSTEM SET synchronous_standby_names = 'standby'", "SELECT pg_reload_conf()")
		awaitStandby("sync")
		sqltest.RideOut(t, "postgres://postgres@"+standby.Addr+","+primary.Addr+"/postgres", func() {
			primary.Kill()
			standby.SQL(t, "SELECT pg_promote()")
		})
		sqltest.OpenProbe(t, standby.URL()).WantFinding("durability", driver.Warning, "fsync is off")
	})
}
