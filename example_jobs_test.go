package dibs_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
)

func ExampleLease_Detach() {
	ctx, store := context.Background(), memlock.New()

	// A request takes the lock, and puts its ticket in a message.
	server := dibs.New(store)
	lease, _ := server.Acquire(ctx, "export:7")
	ticket, _ := lease.Detach(ctx, time.Hour)
	server.Close()

	worker := dibs.New(store)
	defer worker.Close()
	handle := func() error {
		lease, err := worker.Resume(ctx, ticket)
		if errors.Is(err, dibs.ErrLost) && !errors.Is(err, dibs.ErrBusy) { // spent or expired, so the job may be undone
			lease, err = worker.Acquire(ctx, ticket.Name())
		}
		if err != nil {
			return err // the message will be delivered again
		}
		defer lease.Release(ctx)
		_, err = worker.Once(lease.Context(), ticket.Name(), 24*time.Hour, func(context.Context) ([]byte, error) {
			fmt.Println("finishing", lease.Name())
			return nil, nil
		})
		return err
	}

	// The message is delivered twice.
	fmt.Println(handle(), handle())
	// Output:
	// finishing export:7
	// <nil> <nil>
}

func ExampleClient_OnceAt() {
	locks := dibs.New(memlock.New())
	defer locks.Close()

	for _, month := range []time.Month{time.February, time.February, time.March} {
		tick := time.Date(2026, month, 1, 0, 0, 0, 0, time.UTC)
		ran, err := locks.OnceAt(context.Background(), "invoices", tick, 60*24*time.Hour, func(context.Context) error { return nil })
		fmt.Println(month, "ran:", ran, err)
	}
	// Output:
	// February ran: true <nil>
	// February ran: false <nil>
	// March ran: true <nil>
}

func ExampleClient_OncePer() {
	locks := dibs.New(memlock.New())
	defer locks.Close()

	for host := range 3 {
		ran, err := locks.OncePer(context.Background(), "cleanup", 7*24*time.Hour, func(context.Context, time.Time) error { return nil })
		fmt.Println("host", host, "ran it:", ran, err)
	}
	// Output:
	// host 0 ran it: true <nil>
	// host 1 ran it: false <nil>
	// host 2 ran it: false <nil>
}

func ExampleClient_Forget() {
	ctx := context.Background()
	locks := dibs.New(memlock.New())
	defer locks.Close()
	_, _ = locks.Once(ctx, "charge:7", time.Hour, func(context.Context) ([]byte, error) { return []byte("declined"), nil })

	result, found, _ := locks.Recall(ctx, "charge:7")
	fmt.Printf("found: %v, %s\n", found, result.Value)
	_, _ = locks.Forget(ctx, "charge:7")
	_, found, _ = locks.Recall(ctx, "charge:7")
	fmt.Println("found:", found)
	// Output:
	// found: true, declined
	// found: false
}

func ExampleClient_Watch() {
	ctx := context.Background()
	locks := dibs.New(memlock.New())
	defer locks.Close()
	go func() {
		_ = locks.Lead(ctx, "primary", func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		}, dibs.WithLabel("10.0.0.7:8080"))
	}()

	for status, err := range locks.Watch(ctx, "primary") {
		if err == nil && len(status.Holders) > 0 {
			fmt.Println("the leader is at", status.Holders[0].Label)
			break
		}
	}
	// Output: the leader is at 10.0.0.7:8080
}

func ExampleClient_DoAny() {
	ctx := context.Background()
	locks := dibs.New(memlock.New())
	defer locks.Close()
	pool := []string{"testdb:1", "testdb:2", "testdb:3"}
	other, _ := locks.AcquireAny(ctx, pool)
	defer other.Release(ctx)

	_ = locks.DoAny(ctx, pool, func(_ context.Context, name string) error {
		fmt.Println("testing on", name)
		return nil
	})
	// Output: testing on testdb:2
}

func ExampleClient_ReleaseTicket() {
	ctx := context.Background()
	locks := dibs.New(memlock.New())
	defer locks.Close()

	// An operator freezes deploys, makes the freeze last longer, and lifts it.
	lease, _ := locks.Acquire(ctx, "deploy")
	ticket, _ := lease.Detach(ctx, time.Hour)
	fmt.Println(locks.ExtendTicket(ctx, ticket, 72*time.Hour))
	fmt.Println(locks.ReleaseTicket(ctx, ticket))
	fmt.Println("spent:", errors.Is(locks.ReleaseTicket(ctx, ticket), dibs.ErrLost))
	// Output:
	// <nil>
	// <nil>
	// spent: true
}
