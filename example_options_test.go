package dibs_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
)

func ExampleWithExclusive() {
	ctx := context.Background()
	locks := dibs.New(memlock.New(), dibs.WithShared()) // most calls only read
	defer locks.Close()

	writer, _ := locks.Acquire(ctx, "catalog", dibs.WithExclusive())
	defer writer.Release(ctx)
	_, err := locks.TryAcquire(ctx, "catalog")
	fmt.Println("a reader is turned away:", errors.Is(err, dibs.ErrBusy))
	// Output: a reader is turned away: true
}

func ExampleWithRenewal() {
	locks := dibs.New(memlock.New(), dibs.WithoutRenewal(), dibs.WithTTL(time.Second))
	defer locks.Close()

	err := locks.Do(context.Background(), "backup", func(context.Context) error {
		time.Sleep(1200 * time.Millisecond) // longer than the TTL
		return nil
	}, dibs.WithRenewal())
	fmt.Println("error:", err)
	// Output: error: <nil>
}

func ExampleWithoutReentry() {
	locks := dibs.New(memlock.New(), dibs.WithLimit(2))
	defer locks.Close()

	_ = locks.Do(context.Background(), "crawl", func(ctx context.Context) error {
		for range 2 { // each worker needs a permit of its own
			permit, err := locks.TryAcquire(ctx, "crawl", dibs.WithoutReentry())
			fmt.Println("admitted:", err == nil)
			if err == nil {
				defer permit.Release(ctx)
			}
		}
		return nil
	})
	// Output:
	// admitted: true
	// admitted: false
}

func ExampleWithMaxHold() {
	locks := dibs.New(memlock.New())
	defer locks.Close()

	err := locks.Do(context.Background(), "import", func(ctx context.Context) error {
		<-ctx.Done() // work that hangs
		return nil
	}, dibs.WithMaxHold(50*time.Millisecond))
	fmt.Println(err)
	// Output: dibs: lock was lost: "import" was held for its limit of 50ms
}
