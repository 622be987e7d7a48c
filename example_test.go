package dibs_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
)

func Example() {
	ctx := context.Background()
	locks, err := dibs.Open(ctx, "mem://") // or redis://..., postgres://..., with their backend imported
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	err = locks.Do(ctx, "stock:42", func(ctx context.Context) error {
		fmt.Println("fenced:", dibs.FromContext(ctx, "stock:42").Token() > 0)
		return nil
	}, dibs.WithWait(2*time.Second))
	fmt.Println("error:", err)
	// Output:
	// fenced: true
	// error: <nil>
}

func ExampleClient_TryAcquire() {
	ctx := context.Background()
	locks := dibs.New(memlock.New())
	defer locks.Close()

	lease, err := locks.TryAcquire(ctx, "report")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer lease.Release(ctx)

	_, err = locks.TryAcquire(ctx, "report")
	fmt.Println("another caller is turned away:", errors.Is(err, dibs.ErrBusy))

	err = locks.Do(lease.Context(), "report", func(context.Context) error { return nil })
	fmt.Println("the holder re-enters:", err == nil)
	// Output:
	// another caller is turned away: true
	// the holder re-enters: true
}

func ExampleWithLimit() {
	ctx := context.Background()
	locks := dibs.New(memlock.New())
	defer locks.Close()

	for range 3 {
		lease, err := locks.TryAcquire(ctx, "exports", dibs.WithLimit(2))
		fmt.Println("admitted:", err == nil)
		if err == nil {
			defer lease.Release(ctx)
		}
	}
	// Output:
	// admitted: true
	// admitted: true
	// admitted: false
}

func ExampleClient_Once() {
	ctx := context.Background()
	locks := dibs.New(memlock.New())
	defer locks.Close()

	for range 2 {
		result, err := locks.Once(ctx, "charge:order-7", 24*time.Hour, func(context.Context) ([]byte, error) {
			fmt.Println("charging the card")
			return []byte("receipt 1"), nil
		})
		fmt.Printf("%s, replayed: %v, error: %v\n", result.Value, result.Replayed, err)
	}
	// Output:
	// charging the card
	// receipt 1, replayed: false, error: <nil>
	// receipt 1, replayed: true, error: <nil>
}

func ExampleClient_List() {
	ctx := context.Background()
	locks := dibs.New(memlock.New(), dibs.WithLabel("checkout"))
	defer locks.Close()

	err := locks.DoAll(ctx, []string{"account:7", "cart:7"}, func(ctx context.Context) error {
		for status, err := range locks.List(ctx, "account:") {
			if err != nil {
				return err
			}
			fmt.Println(status.Name, status.Holders[0].Mode, status.Holders[0].Label)
		}
		return nil
	})
	fmt.Println("error:", err)
	// Output:
	// account:7 exclusive checkout
	// error: <nil>
}

func ExampleBusyError() {
	ctx := context.Background()
	locks := dibs.New(memlock.New())
	defer locks.Close()
	stuck, _ := locks.Acquire(ctx, "report", dibs.WithLabel("last night's run"))
	defer stuck.Release(ctx)

	_, err := locks.TryAcquire(ctx, "report")
	if busy, ok := errors.AsType[*dibs.BusyError](err); ok && busy.Holder != nil {
		broken, _ := locks.Break(ctx, busy.Name, busy.Holder.ID)
		fmt.Printf("%s was held by %s, broken: %v\n", busy.Name, busy.Holder.Label, broken)
	}
	// Output: report was held by last night's run, broken: true
}

func ExampleClient_Ping() {
	locks := dibs.New(memlock.New())
	defer locks.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	fmt.Println("healthy:", locks.Ping(ctx) == nil)
	// Output: healthy: true
}

func ExampleClient_Shutdown() {
	locks := dibs.New(memlock.New())
	lease, _ := locks.Acquire(context.Background(), "import")
	defer lease.Release(context.Background())

	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	fmt.Println("shutdown:", locks.Shutdown(ctx))
	fmt.Println("the work was told:", context.Cause(lease.Context()))
	// Output:
	// shutdown: context deadline exceeded
	// the work was told: dibs: client is closed
}
