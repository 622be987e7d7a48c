// Coupon hands a pool of 30 coupons to 60 users, one each at most. Every user
// clicks twice, and the two clicks reach different servers.
//
//	go run ./examples/coupon [-url redis://localhost:6379]
package main

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/examples/internal/demo"
	"github.com/dibs/dibs/guard/sqlguard"
)

const (
	pool     = 30
	users    = 60
	servers  = 3
	lockName = "example:coupon"
	noneLeft = "none left"
)

func main() { demo.Main(run, serve) }

func serve(ctx context.Context, env *demo.Env, _ []string) (http.Handler, error) {
	guard, err := sqlguard.New(ctx, env.DB, sqlguard.SQLite)
	return demo.Handler(func(r *http.Request) (code string, err error) {
		// One lock covers both rules: the size of the pool, and one coupon for a user.
		err = env.Locks.Do(r.Context(), lockName, func(ctx context.Context) error {
			code, err = claim(ctx, env.DB, guard, r.FormValue("user"))
			return err
		})
		return code, err
	}), err
}

// claim gives a second click the coupon of the first.
func claim(ctx context.Context, db *sql.DB, guard *sqlguard.Guard, user string) (string, error) {
	fence, err := guard.Stamp(ctx, lockName, dibs.FromContext(ctx, lockName).Token())
	if err != nil {
		return "", err
	}
	var issued int
	var own sql.NullString
	err = db.QueryRowContext(ctx, "SELECT COUNT(*), MAX(code) FILTER (WHERE user = ?) FROM coupons", user).Scan(&issued, &own)
	if err != nil || own.Valid {
		return own.String, err
	}
	if issued >= pool {
		return noneLeft, nil
	}

	code := fmt.Sprintf("WELCOME-%02d", issued+1)
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return "", err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, "INSERT INTO coupons VALUES (?, ?)", code, user); err != nil {
		return "", err
	}
	return code, guard.Commit(ctx, tx, fence)
}

func run(ctx context.Context, env *demo.Env) error {
	// There is no unique index, so that the outcome is the lock's doing. Yours should have one.
	if _, err := env.DB.ExecContext(ctx, "CREATE TABLE coupons (code TEXT, user TEXT)"); err != nil {
		return err
	}
	fleet, err := env.Start(servers)
	if err != nil {
		return err
	}
	defer fleet.Stop()

	var answers [users][2]string
	err = demo.Crowd(ctx, 2*users, func(ctx context.Context, click int) error {
		reply, err := demo.Post(ctx, fmt.Sprintf("%s/?user=%d", fleet.URL(click), click/2), nil)
		answers[click/2][click%2] = reply.Body
		return err
	})
	if err != nil {
		return err
	}

	var coupons, codes, owners, consistent int
	for _, pair := range answers {
		if pair[0] == pair[1] {
			consistent++
		}
	}
	err = env.DB.QueryRowContext(ctx, "SELECT COUNT(*), COUNT(DISTINCT code), COUNT(DISTINCT user) FROM coupons").Scan(&coupons, &codes, &owners)
	if err != nil {
		return err
	}
	fmt.Printf("%d users clicked twice on %d servers, for a pool of %d\n", users, servers, pool)
	fmt.Printf("%d coupons with %d codes went to %d users\n", coupons, codes, owners)
	fmt.Printf("%d users got the same answer to both clicks\n", consistent)
	return nil
}
