package guards

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/dibs/dibs/guard/pgxguard"
	"github.com/dibs/dibs/guard/sqlguard"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
)

func TestALeakedSearchPathLeadsToNoOtherStamps(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), pgrig.Start(t, "fsync=off")
	const leak = "SET search_path TO tenant"
	db := &database{source: source{"pgx", server.URL(), sqlguard.PostgreSQL}}
	db.DB = db.open(t)
	db.SetMaxOpenConns(1)
	db.must(t, "CREATE SCHEMA tenant", leak)
	guard, err := sqlguard.New(ctx, db.DB, sqlguard.PostgreSQL)
	check(t, err)
	_, err = guard.Stamp(ctx, "n", 2)
	check(t, err)
	db.want(t, "SELECT token FROM public.dibs_fences", 2)

	db.must(t, "CREATE TABLE tenant.dibs_fences (LIKE public.dibs_fences INCLUDING ALL)")
	_, err = guard.Stamp(ctx, "n", 1)
	wantErr(t, err, sqlguard.ErrStale)
	_, err = sqlguard.New(ctx, db.DB, sqlguard.PostgreSQL)
	wantErr(t, err, errors.ErrUnsupported)

	pool, err := pgxpool.New(ctx, server.URL()+"?pool_max_conns=1")
	check(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(ctx, leak)
	check(t, err)
	onPool, err := pgxguard.New(ctx, pool)
	check(t, err)
	_, err = onPool.Stamp(ctx, "n", 1)
	wantErr(t, err, pgxguard.ErrStale)
}
