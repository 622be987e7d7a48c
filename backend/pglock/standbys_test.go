package pglock

import (
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

func TestStandbysAreSynchronousOnlyIfCommitsWaitForEachOne(t *testing.T) {
	t.Parallel()
	a, both := []string{"a"}, []string{"a", "B"}
	for _, c := range []struct {
		standbys
		want bool
	}{
		{standbys{}, false},
		{standbys{Connected: a}, false},
		{standbys{Setting: "a", Connected: a}, true},
		{standbys{Setting: "a"}, true}, // commits wait for its return
		{standbys{Setting: "a", Connected: both}, false},
		{standbys{Setting: "a", Connected: []string{"b"}}, false},
		{standbys{Setting: "a", Connected: []string{"a", "a"}}, false},
		{standbys{Setting: "a", Connected: a, Away: 1}, false},
		{standbys{Setting: "a, b", Connected: a}, false},
		{standbys{Setting: "*", Connected: a}, true},
		{standbys{Setting: "*", Connected: both}, false},
		{standbys{Setting: "ANY 1 (a, b)", Connected: both}, false},
		{standbys{Setting: `any 2("A",b)`, Connected: both}, true},
		{standbys{Setting: "FIRST 2 (a, b, c)", Connected: both}, false},
		{standbys{Setting: "2 (*)", Connected: both}, true},
		{standbys{Setting: `"a, ""b"""`, Connected: []string{`a, "b"`}}, true},
	} {
		if got := c.allSynchronous(); got != c.want {
			t.Errorf("%+v gives %v", c.standbys, got)
		}
	}
}

// Load can only make the calls slower.
func TestTicketsAndRecordsWaitAMomentForAStandby(t *testing.T) {
	t.Parallel()
	primary := startWithTables(t, "fsync=off")
	standby, link := primary.Standby(t, "fsync=off"), rig.NewProxy(t, primary.Addr)
	primary.SQL(t, "SELECT pg_create_physical_replication_slot('standby', true)")
	standby.SQL(t, "ALTER SYSTEM SET primary_slot_name = 'standby'", "ALTER SYSTEM SET primary_conninfo = 'postgres://postgres@"+link.Addr+"'", "SELECT pg_reload_conf()")
	primary.Await(t, "SELECT state FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid", "streaming")

	p := sqltest.OpenProbe(t, appURL(primary.Addr))
	held := p.Claim("n", driver.Exclusive, true)
	link.BlackHole()
	defer link.Heal()
	for name, write := range map[string]func() error{
		"Record": func() error {
			_, err := p.Record(t.Context(), held, []byte{1}, time.Hour)
			return err
		},
		"Transfer": func() error {
			_, err := p.Transfer(t.Context(), driver.Transfer{Request: held, From: held.ID})
			return err
		},
	} {
		start := time.Now()
		sqltest.Must(t, write())
		if time.Since(start) < 100*time.Millisecond {
			t.Errorf("%s returned after %v, though the standby is behind", name, time.Since(start))
		}
	}
}
