package dibs_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
)

func ExampleClient_Do() {
	locks := dibs.New(memlock.New())
	defer locks.Close()

	stock := 1
	for range 2 {
		err := locks.Do(context.Background(), "stock:42", func(context.Context) error {
			if stock == 0 {
				return errors.New("sold out")
			}
			stock--
			return nil
		})
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// sold out
}

func ExampleClient_Acquire() {
	ctx := context.Background()
	locks := dibs.New(memlock.New())
	defer locks.Close()

	lease, err := locks.Acquire(ctx, "report", dibs.WithWait(time.Second))
	if err != nil {
		fmt.Println(err)
		return
	}
	// Work under lease.Context(), which ends if the lock is lost.
	fmt.Println("held:", lease.Context().Err() == nil)
	fmt.Println("released:", lease.Release(ctx) == nil)
	// Output:
	// held: true
	// released: true
}

func ExampleClient_DoAll() {
	locks := dibs.New(memlock.New())
	defer locks.Close()

	// The order of the names does not matter: opposite transfers cannot deadlock.
	err := locks.DoAll(context.Background(), []string{"account:7", "account:3"}, func(ctx context.Context) error {
		fmt.Println("holding", dibs.FromContext(ctx, "account:3").Name(), "and", dibs.FromContext(ctx, "account:7").Name())
		return nil
	})
	fmt.Println(err)
	// Output:
	// holding account:3 and account:7
	// <nil>
}

func ExampleClient_Lead() {
	locks := dibs.New(memlock.New())
	defer locks.Close()

	// Every replica makes this call, and one at a time runs the function.
	err := locks.Lead(context.Background(), "indexer", func(context.Context) error {
		fmt.Println("leading") // a real leader works until its context ends
		return nil
	})
	fmt.Println("stepped down:", err == nil)
	// Output:
	// leading
	// stepped down: true
}

func ExampleWithShared() {
	ctx := context.Background()
	locks := dibs.New(memlock.New())
	defer locks.Close()

	for range 2 {
		reader, err := locks.TryAcquire(ctx, "catalogue", dibs.WithShared())
		fmt.Println("a reader is admitted:", err == nil)
		if err == nil {
			defer reader.Release(ctx)
		}
	}
	_, err := locks.TryAcquire(ctx, "catalogue")
	fmt.Println("a writer is admitted:", err == nil)
	// Output:
	// a reader is admitted: true
	// a reader is admitted: true
	// a writer is admitted: false
}

func ExampleClient_Break() {
	ctx := context.Background()
	locks := dibs.New(memlock.New())
	defer locks.Close()
	stuck, _ := locks.Acquire(ctx, "deploy", dibs.WithLabel("release 7"))

	status, _ := locks.Inspect(ctx, "deploy")
	holder := status.Holders[0]
	broken, _ := locks.Break(ctx, "deploy", holder.ID)
	fmt.Println(holder.Label, "is forced out:", broken)
	fmt.Println("it hears so:", errors.Is(stuck.Release(ctx), dibs.ErrLost))
	// Output:
	// release 7 is forced out: true
	// it hears so: true
}
