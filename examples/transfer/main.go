// Transfer moves money between three accounts, in both directions at once and on
// three servers. DoAll takes both accounts' locks without a deadlock, a guard
// fences the write, and the sum stays the same.
//
//	go run ./examples/transfer [-url redis://localhost:6379]
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/examples/internal/demo"
	"github.com/dibs/dibs/guard/sqlguard"
)

const (
	transfers = 120
	servers   = 3
)

// routes has each pair of accounts in both orders.
var routes = []string{
	"from=a&to=b&amount=1", "from=b&to=a&amount=2",
	"from=b&to=c&amount=3", "from=c&to=b&amount=5",
	"from=c&to=a&amount=8", "from=a&to=c&amount=13",
}

func main() { demo.Main(run, serve) }

type bank struct {
	*demo.Env
	guard *sqlguard.Guard
}

func serve(ctx context.Context, env *demo.Env, _ []string) (http.Handler, error) {
	guard, err := sqlguard.New(ctx, env.DB, sqlguard.SQLite)
	b := bank{env, guard}
	return demo.Handler(func(r *http.Request) (string, error) {
		from, to := r.FormValue("from"), r.FormValue("to")
		amount, err := strconv.Atoi(r.FormValue("amount"))
		if err != nil || amount <= 0 || from == to {
			return "", errors.New("a transfer needs two accounts and an amount above 0")
		}
		return "done", b.Locks.DoAll(r.Context(), []string{lockName(from), lockName(to)}, func(ctx context.Context) error {
			return b.transfer(ctx, from, to, amount)
		})
	}), err
}

func lockName(account string) string { return "example:account:" + account }

func (b bank) transfer(ctx context.Context, from, to string, amount int) error {
	fromBalance, fromFence, err := b.read(ctx, from)
	if err != nil {
		return err
	}
	toBalance, toFence, err := b.read(ctx, to)
	if err != nil {
		return err
	}
	if fromBalance < amount {
		return errors.New("insufficient funds")
	}

	tx, err := b.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for account, balance := range map[string]int{from: fromBalance - amount, to: toBalance + amount} {
		if _, err := tx.ExecContext(ctx, "UPDATE accounts SET balance = ? WHERE id = ?", balance, account); err != nil {
			return err
		}
	}
	return b.guard.Commit(ctx, tx, fromFence, toFence)
}

// read stamps an account, and only then reads it.
func (b bank) read(ctx context.Context, account string) (balance int, _ sqlguard.Fence, _ error) {
	name := lockName(account)
	fence, err := b.guard.Stamp(ctx, name, dibs.FromContext(ctx, name).Token())
	if err == nil {
		err = b.DB.QueryRowContext(ctx, "SELECT balance FROM accounts WHERE id = ?", account).Scan(&balance)
	}
	return balance, fence, err
}

func run(ctx context.Context, env *demo.Env) error {
	_, err := env.DB.ExecContext(ctx, `CREATE TABLE accounts (id TEXT PRIMARY KEY, balance INTEGER);
		INSERT INTO accounts VALUES ('a', 1000), ('b', 1000), ('c', 1000)`)
	if err != nil {
		return err
	}
	fleet, err := env.Start(servers)
	if err != nil {
		return err
	}
	defer fleet.Stop()

	if err := report(ctx, env.DB, "before"); err != nil {
		return err
	}
	err = demo.Crowd(ctx, transfers, func(ctx context.Context, i int) error {
		_, err := demo.Post(ctx, fleet.URL(i)+"/?"+routes[i%len(routes)], nil)
		return err
	})
	if err != nil {
		return err
	}
	return report(ctx, env.DB, fmt.Sprintf("after %d transfers", transfers))
}

func report(ctx context.Context, db *sql.DB, when string) error {
	var balances string
	var sum int
	err := db.QueryRowContext(ctx, "SELECT group_concat(id || '=' || balance, ' ' ORDER BY id), SUM(balance) FROM accounts").Scan(&balances, &sum)
	if err == nil {
		fmt.Printf("%s: %s, sum %d\n", when, balances, sum)
	}
	return err
}
