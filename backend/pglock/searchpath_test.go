package pglock

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

const leak = "SET search_path TO tenant"

func (s site) client(backend dibs.Backend) *dibs.Client {
	client := dibs.New(backend)
	s.Cleanup(func() { sqltest.Must(s.T, client.Close()) })
	return client
}

// sharedPools are pools of one connection, each with a way for the application to run a statement.
func (s site) sharedPools() map[*dibs.Backend]func(string) {
	pool := newPool(s.T, s.url("postgres")+"pool_max_conns=1", sqltest.Direct)
	db := closing(s.T, stdlib.OpenDB(*pool.Config().ConnConfig))
	db.SetMaxOpenConns(1)
	return map[*dibs.Backend]func(string){
		new(New(pool)): func(statement string) {
			_, err := pool.Exec(s.Context(), statement)
			sqltest.Must(s.T, err)
		},
		new(NewDB(db)): func(statement string) {
			_, err := db.Exec(statement)
			sqltest.Must(s.T, err)
		},
	}
}

func (s site) wantBusy(client *dibs.Client) {
	s.Helper()
	_, err := client.TryAcquire(s.Context(), "n")
	sqltest.WantError(s.T, err, dibs.ErrBusy, `"n"`)
}

var leaks = map[string]func(site){
	"BeforeTheTablesAreMade": func(s site) {
		for backend, exec := range s.sharedPools() {
			exec(leak)
			sqltest.Token(s.T, s.client(*backend), "n")
			s.wantTablesIn("public")
			s.sql("DROP TABLE dibs_locks, dibs_locks_claims, dibs_locks_records, dibs_locks_meta")
		}
	},
	"AfterTheFirstCall": func(s site) {
		other := sqltest.Open(s.T, s.url("postgres"))
		sqltest.Hold(s.T, other, "n")
		_, err := other.Once(s.Context(), "key", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
		sqltest.Must(s.T, err)
		sqltest.Open(s.T, s.url("postgres")+"schema=tenant")
		for backend, exec := range s.sharedPools() {
			client := s.client(*backend)
			s.wantBusy(client)
			exec(leak)
			s.wantBusy(client)
			_, err := client.Once(s.Context(), "key", time.Hour, func(context.Context) ([]byte, error) { return nil, errors.New("it ran again") })
			sqltest.Must(s.T, err)
		}
	},
	"ToAnotherSetOfTables": func(s site) {
		sqltest.Hold(s.T, sqltest.Open(s.T, s.url("postgres")), "n")
		sqltest.Open(s.T, s.url("postgres")+"schema=tenant")
		for backend, exec := range s.sharedPools() {
			exec(leak)
			_, err := s.client(*backend).TryAcquire(s.Context(), "n")
			if !errors.Is(err, dibs.ErrBusy) { // only a pgxpool can show that the SET is not its own hook's
				sqltest.WantError(s.T, err, errors.ErrUnsupported, "table=tenant.dibs_locks")
			}
		}
	},
	"APathFromAPgxpoolsHookIsNoLeak": func(s site) {
		s.sql(`CREATE SCHEMA "it's {odd}?"`)
		config := poolConfig(s.T, s.url("postgres")+"pool_max_conns=1", sqltest.Direct)
		config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, `SET search_path TO "it's {odd}?"`)
			return err
		}
		pool, err := pgxpool.NewWithConfig(s.Context(), config)
		sqltest.Must(s.T, err)
		s.Cleanup(pool.Close)
		sqltest.Hold(s.T, s.client(New(pool)), "n")
		_, err = pool.Exec(s.Context(), leak)
		sqltest.Must(s.T, err)
		s.wantBusy(s.client(New(pool)))
		s.wantTablesIn("it's {odd}?")
	},
}

func TestG11_ALeakedSearchPathLeadsToNoOtherTables(t *testing.T) {
	t.Parallel()
	server := pgrig.Start(t, "fsync=off")
	for name, test := range leaks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := site{t, server, server.NewDatabase(t)}
			s.sql("CREATE SCHEMA tenant")
			test(s)
		})
	}
	t.Run("FromAnotherClientOfAPooler", func(t *testing.T) {
		t.Parallel()
		s, url := site{t, server, "postgres"}, server.Bouncer(t)
		s.sql("CREATE SCHEMA tenant")
		sqltest.Hold(t, sqltest.Open(t, server.URL()), "n")
		otherClient := storeAt(t, url, "", onDB)
		for range 16 { // the pooler takes its connections in turn
			otherClient.Exec(t, leak)
		}
		s.wantBusy(sqltest.Open(t, url))
		s.wantTablesIn("public")
	})
}
