package pglock

import (
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/recovery"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

func testFormat(t *testing.T, server *pgrig.Server) {
	published, err := Schema()
	sqltest.Must(t, err)
	sqltest.Published(t, "postgres.sql", published)
	sqltest.Format(t, published, func() sqltest.Store {
		return storeAt(t, server.DatabaseURL(server.NewDatabase(t)), "dibs_locks", onPool)
	})
}

// testMarkFormat loads a mark whose recovery ends in the year 2100.
func testMarkFormat(t *testing.T, server *pgrig.Server) {
	published, err := Schema()
	sqltest.Must(t, err)
	sample, err := os.ReadFile("testdata/mark1.sql")
	sqltest.Must(t, err)
	store := storeAt(t, server.DatabaseURL(server.NewDatabase(t)), "dibs_locks", onPool)
	store.Exec(t, published+string(sample))

	mark, err := recovery.Decode(store.Rows(t, "SELECT value FROM $t_records")[0])
	sqltest.Must(t, err)
	want := durabilityNote{"7590000000000000001", 2, 16390, 1767225600000000, []string{riskCommit, riskStandby}}
	if got := parseNote(mark.Durability); !reflect.DeepEqual(got, want) || want.String() != mark.Durability {
		t.Fatalf("the note reads as %+v, and is written as %s", got, want)
	}
	p := sqltest.Attach(t, store.Backend(t, sqltest.Direct))
	if reply, err := p.Acquire(t.Context(), p.Request("n", driver.Exclusive)); reply.Recovery < 24*time.Hour {
		t.Fatalf("got %+v, %v", reply, err)
	}
}
