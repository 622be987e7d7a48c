package pglock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

func testFullPgxpool(t *testing.T, server *pgrig.Server) {
	for _, size := range []int{1, 4} {
		pool := newPool(t, fmt.Sprint(server.URL(), "?pool_max_conns=", size), sqltest.Direct)
		sqltest.FullPool(t, size, New(pool, WithTable(sqltest.NewTable())), func(ctx context.Context, taken func()) {
			if conn, err := pool.Acquire(ctx); err == nil {
				defer conn.Release()
				taken()
				<-ctx.Done()
			}
		})
	}
}

func testFullDB(t *testing.T, server *pgrig.Server) {
	for _, size := range []int{1, 4} {
		db := closing(t, stdlib.OpenDB(*poolConfig(t, server.URL(), sqltest.Direct).ConnConfig))
		sqltest.FullDB(t, db, size, NewDB(db, WithTable(sqltest.NewTable())))
	}
}

// testRunningAcquire stalls a fast path after it has taken its snapshot, for as long as
// its Release in doubt takes.
func testRunningAcquire(t *testing.T, s sqltest.Store) {
	late, releaser := sqltest.Attach(t, s.Backend(t, sqltest.Direct)), sqltest.Attach(t, s.Backend(t, sqltest.Direct))
	late.Drop(late.Claim("n", driver.Exclusive, true)) // so that it expects to find the row
	held := late.Claim("n", driver.Exclusive, true)
	s.Exec(t, "CREATE TABLE $t_barrier AS SELECT false AS open",
		`CREATE FUNCTION $t_stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			WHILE current_query() LIKE '%RETURNING token' AND NOT (SELECT open FROM $t_barrier) LOOP PERFORM pg_sleep(0.01); END LOOP;
			RETURN NULL;
		END $$`,
		"CREATE RULE keep AS ON DELETE TO $t DO INSTEAD NOTHING", // from the sweeper
		"CREATE TRIGGER stall BEFORE UPDATE ON $t FOR EACH STATEMENT EXECUTE FUNCTION $t_stall()")
	late.Drop(held)

	req, answered := late.Request("n", driver.Exclusive), make(chan driver.Reply, 1)
	go func() {
		reply, _ := late.Acquire(t.Context(), req)
		answered <- reply
	}()
	rig.Eventually(t, "the acquire is running", func() error {
		if len(s.Rows(t, `SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE 'UPDATE "public"."$t" %'`)) == 0 {
			return errors.New("nothing sleeps")
		}
		return nil
	})
	_, err := releaser.Release(t.Context(), sqltest.InDoubt(req))
	sqltest.Must(t, err)
	s.Exec(t, "UPDATE $t_barrier SET open = true")
	if reply, held := <-answered, s.Rows(t, "SELECT name FROM $t WHERE claim_id <> ''"); reply.Granted || len(held) > 0 {
		t.Fatalf("got %+v, and %q are held", reply, held)
	}
}

// testRunningInsert stalls a new name's insert after its snapshot, for as long as
// it takes the name to be used and swept.
func testRunningInsert(t *testing.T, s sqltest.Store) {
	p := sqltest.Attach(t, s.Backend(t, sqltest.Direct))
	p.Claim("first", driver.Exclusive, true)
	s.Exec(t, "CREATE TABLE $t_barrier AS SELECT false AS open",
		`CREATE FUNCTION $t_stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			WHILE NOT (SELECT open FROM $t_barrier) LOOP PERFORM pg_sleep(0.01); END LOOP;
			RETURN NEW;
		END $$`,
		"CREATE TRIGGER stall BEFORE INSERT ON $t FOR EACH ROW EXECUTE FUNCTION $t_stall()")
	answered := make(chan driver.Reply, 1)
	go func() {
		reply, _ := p.Acquire(t.Context(), p.Request("n", driver.Exclusive))
		answered <- reply
	}()
	rig.Eventually(t, "the insert is running", func() error {
		if len(s.Rows(t, `SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE 'INSERT INTO "public"."$t" %'`)) == 0 {
			return errors.New("nothing sleeps")
		}
		return nil
	})
	s.Exec(t, "UPDATE $t_meta SET token_floor = 64::bigint << 55", "UPDATE $t_barrier SET open = true")
	if reply := <-answered; reply.Token <= 1<<55 {
		t.Fatalf("got %+v, which is not above the floor", reply)
	}
}

// testKeepAlive has a trigger note the settings under which a pipeline of many packets writes.
func testKeepAlive(t *testing.T, s sqltest.Store) {
	if len(s.Rows(t, "SELECT name FROM pg_settings WHERE name = 'transaction_timeout'")) == 0 {
		t.Skip("this server gets no such pipeline")
	}
	p := sqltest.Attach(t, s.Backend(t, sqltest.Direct))
	readers := make([]driver.Request, 40)
	for i := range readers {
		readers[i] = p.Claim(strconv.Itoa(i), driver.Shared, true)
	}
	s.Exec(t, "CREATE TABLE $t_seen (setting text, bounded bool)",
		`CREATE FUNCTION $t_note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO $t_seen VALUES (current_setting('tcp_keepalives_idle'), current_setting('transaction_timeout') = '2s');
			RETURN NULL;
		END $$`,
		"CREATE TRIGGER note AFTER INSERT ON $t_claims FOR EACH STATEMENT EXECUTE FUNCTION $t_note()")
	sqltest.Must(t, p.Renew(t.Context(), readers)[0].Err)
	if seen := s.Rows(t, "SELECT DISTINCT setting FROM $t_seen"); !slices.Equal(seen, []string{"1"}) {
		t.Fatalf("the server probes after %q seconds", seen)
	}
	if unbounded := s.Rows(t, "SELECT setting FROM $t_seen WHERE NOT bounded"); len(unbounded) > 0 {
		t.Fatal("the transaction has no timeout")
	}
}
