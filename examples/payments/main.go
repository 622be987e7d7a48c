// Payments sends one charge 50 times at once, over three servers, with the same
// Idempotency-Key. The card is charged once, and every retry gets the receipt.
//
//	go run ./examples/payments [-url redis://localhost:6379]
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/dibs/dibs/examples/internal/demo"
	"github.com/dibs/dibs/idempotency"
)

const (
	retries = 50
	servers = 3
)

func main() { demo.Main(run, serve) }

func serve(_ context.Context, env *demo.Env, _ []string) (http.Handler, error) {
	// A real service takes this from its authentication, never from a bare header.
	account := func(r *http.Request) string { return r.Header.Get("Account") }
	once, err := idempotency.New(env.Locks, account,
		idempotency.WithKeyRequired(), idempotency.WithWait(time.Minute), idempotency.WithKeep(10*time.Minute))
	if err != nil {
		return nil, err
	}
	return once(demo.Handler(func(r *http.Request) (string, error) {
		time.Sleep(200 * time.Millisecond) // the card network
		receipt := rand.Text()
		_, err := env.DB.ExecContext(r.Context(), "INSERT INTO charges VALUES (?, ?, ?)", receipt, account(r), r.FormValue("cents"))
		return receipt, err
	})), nil
}

func run(ctx context.Context, env *demo.Env) error {
	if _, err := env.DB.ExecContext(ctx, "CREATE TABLE charges (receipt TEXT, account TEXT, cents INTEGER)"); err != nil {
		return err
	}
	fleet, err := env.Start(servers)
	if err != nil {
		return err
	}
	defer fleet.Stop()

	header := http.Header{"Account": {"shop-1"}, "Idempotency-Key": {rand.Text()}}
	var mu sync.Mutex
	receipts, replays := map[string]bool{}, 0
	err = demo.Crowd(ctx, retries, func(ctx context.Context, i int) error {
		reply, err := demo.Post(ctx, fleet.URL(i)+"/charges?cents=4200", header)
		mu.Lock()
		defer mu.Unlock()
		receipts[reply.Body] = true
		if reply.Header.Get("Idempotent-Replayed") == "true" {
			replays++
		}
		return err
	})
	if err != nil {
		return err
	}
	misuse, err := demo.Post(ctx, fleet.URL(0)+"/charges?cents=9900", header)
	if err != nil {
		return err
	}

	var charges, cents int
	if err := env.DB.QueryRowContext(ctx, "SELECT COUNT(*), SUM(cents) FROM charges").Scan(&charges, &cents); err != nil {
		return err
	}
	fmt.Printf("%d requests on %d servers: %d distinct receipt, %d replays\n", retries, servers, len(receipts), replays)
	fmt.Printf("another amount under the same key: status %d\n", misuse.Status)
	fmt.Printf("charges: %d, for %d cents\n", charges, cents)
	return nil
}
