//go:build unix

package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/examples/internal/demo"
	"github.com/dibs/dibs/guard/sqlguard"
)

const schema = `
	DROP TABLE IF EXISTS stock;
	DROP TABLE IF EXISTS orders;
	CREATE TABLE orders (buyer TEXT PRIMARY KEY);
	CREATE TABLE stock (id INTEGER PRIMARY KEY, units INTEGER NOT NULL, version INTEGER NOT NULL);
	INSERT INTO stock VALUES (1, ?, 0)`

const (
	withMutex  = "sync.Mutex"
	withDibs   = "dibs + guard"
	optimistic = "optimistic"

	bought  = "bought"
	soldOut = "sold out"

	lockName = "example:flashsale"
	ttl      = 2 * time.Second // short, so that the sale soon goes on after a crash
)

var errSoldOut = errors.New(soldOut)

type shop struct {
	*demo.Env
	guard   *sqlguard.Guard
	bankURL string
	mu      sync.Mutex
	empty   atomic.Bool
}

func serve(ctx context.Context, env *demo.Env, args []string) (http.Handler, error) {
	guard, err := sqlguard.New(ctx, env.DB, sqlguard.SQLite)
	if err != nil {
		return nil, err
	}
	s := &shop{Env: env, guard: guard, bankURL: fmt.Sprintf("%s/?pid=%d", args[1], os.Getpid())}
	sell := map[string]func(context.Context, string) error{
		withMutex: s.sellWithMutex, withDibs: s.sellWithDibs, optimistic: s.sellOptimistically,
	}[args[0]]

	return demo.Handler(func(r *http.Request) (string, error) {
		buyer := r.FormValue("buyer")
		if r.FormValue("retry") == "true" { // the attempt that failed may have committed
			var ordered bool
			err := s.DB.QueryRowContext(r.Context(), "SELECT COUNT(*) FROM orders WHERE buyer = ?", buyer).Scan(&ordered)
			if ordered || err != nil {
				return bought, err
			}
		}
		// Stock never comes back, so most buyers need neither the lock nor the database.
		if s.empty.Load() {
			return soldOut, nil
		}
		if err := sell(r.Context(), buyer); !errors.Is(err, errSoldOut) {
			return bought, err
		}
		s.empty.Store(true)
		return soldOut, nil
	}), nil
}

func (s *shop) sellWithMutex(ctx context.Context, buyer string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sell(ctx, buyer, (*sql.Tx).Commit)
}

func (s *shop) sellWithDibs(ctx context.Context, buyer string) error {
	return s.Locks.Do(ctx, lockName, func(ctx context.Context) error {
		fence, err := s.guard.Stamp(ctx, lockName, dibs.FromContext(ctx, lockName).Token())
		if err != nil {
			return err
		}
		// Keep ctx in your own code: it ends when the lock is lost, which stops most
		// late writes. It is dropped here to show that the guard stops the rest.
		ctx = context.WithoutCancel(ctx)
		return s.sell(ctx, buyer, func(tx *sql.Tx) error { return s.guard.Commit(ctx, tx, fence) })
	}, dibs.WithTTL(ttl))
}

// sell reads, decides and writes: three steps that something has to keep together.
func (s *shop) sell(ctx context.Context, buyer string, commit func(*sql.Tx) error) error {
	var units int
	if err := s.DB.QueryRowContext(ctx, "SELECT units FROM stock WHERE id = 1").Scan(&units); err != nil {
		return err
	}
	tx, err := s.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := s.order(ctx, tx, buyer, units); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, "UPDATE stock SET units = ? WHERE id = 1", units-1); err != nil {
		return err
	}
	return commit(tx)
}

func (s *shop) sellOptimistically(ctx context.Context, buyer string) error {
	stock := sqlguard.Table{Dialect: sqlguard.SQLite, Name: "stock", Key: "id", Version: "version"}
	var units int
	return stock.Update(ctx, s.DB, 1, sqlguard.Columns{"units": &units}, func(tx *sql.Tx) error {
		err := s.order(ctx, tx, buyer, units)
		units--
		return err
	})
}

func (s *shop) order(ctx context.Context, tx *sql.Tx, buyer string, units int) error {
	if units <= 0 {
		return errSoldOut
	}
	if _, err := demo.Post(ctx, s.bankURL, nil); err != nil { // only a check, so it may be repeated
		return err
	}
	_, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES (?)", buyer)
	return err
}
