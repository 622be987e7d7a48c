package memlock_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
)

// Two clients of one store stand for two processes.
func ExampleNew() {
	store := memlock.New()
	web1, web2 := dibs.New(store), dibs.New(store)
	defer web1.Close()
	defer web2.Close()

	err := web1.Do(context.Background(), "coupon:7", func(ctx context.Context) error {
		_, err := web2.TryAcquire(ctx, "coupon:7")
		return err
	})
	fmt.Println(errors.Is(err, dibs.ErrBusy))
	// Output: true
}
