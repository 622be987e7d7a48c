package dibs_test

import (
	"context"
	"fmt"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
)

func ExampleClient_Spread() {
	locks := dibs.New(memlock.New())
	defer locks.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	// Every replica makes this call, and gets its share of the shards.
	err := locks.Spread(ctx, "orders", []string{"eu"}, func(ctx context.Context, shard string) error {
		fmt.Println("consuming", shard)
		stop() // as a signal would
		<-ctx.Done()
		return nil
	})
	fmt.Println(err)
	// Output:
	// consuming eu
	// context canceled
}

func ExampleLease_Wanted() {
	ctx := context.Background()
	locks := dibs.New(memlock.New())
	defer locks.Close()

	routine, _ := locks.Acquire(ctx, "deploy", dibs.WithPriority(0))
	hotfix := make(chan error)
	go func() {
		hotfix <- locks.Do(ctx, "deploy", func(context.Context) error { return nil }, dibs.WithPriority(10))
	}()
	<-routine.Wanted() // a real job checks this between its steps
	routine.Release(ctx)
	fmt.Println("the hotfix is out:", <-hotfix == nil)
	// Output: the hotfix is out: true
}

func ExampleWithWeight() {
	ctx := context.Background()
	locks := dibs.New(memlock.New(), dibs.WithLimit(4))
	defer locks.Close()

	lease, _ := locks.Acquire(ctx, "gpus", dibs.WithWeight(3))
	defer lease.Release(ctx)
	_, err := locks.TryAcquire(ctx, "gpus", dibs.WithWeight(2))
	fmt.Println("room for two more:", err == nil)
	// Output: room for two more: false
}
