package redisguard_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
	"github.com/dibs/dibs/guard/redisguard"
)

func Example() {
	rdb := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	defer rdb.Close()
	locks := dibs.New(memlock.New()) // any backend
	defer locks.Close()

	err := locks.Do(context.Background(), "stock:42", func(ctx context.Context) error {
		fence, err := redisguard.Stamp(ctx, rdb, "stock:42", dibs.FromContext(ctx, "stock:42").Token())
		if err != nil {
			return err
		}
		left, err := rdb.Get(ctx, "stock:42").Int()
		if err != nil {
			return err
		}
		return redisguard.Commit(ctx, rdb, func(write redis.Pipeliner) error {
			write.Set(ctx, "stock:42", left-1, 0)
			return nil
		}, fence)
	})
	if errors.Is(err, redisguard.ErrStale) {
		fmt.Println("the lock had passed on, and nothing was written")
	} else if err != nil {
		fmt.Println(err)
	}
}

func ExampleUpdate() {
	ctx := context.Background()
	rdb := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	defer rdb.Close()

	err := redisguard.Update(ctx, rdb, []string{"stock:42"}, func(read *redis.Tx, write redis.Pipeliner) error {
		left, err := read.Get(ctx, "stock:42").Int()
		if err != nil {
			return err
		}
		write.Set(ctx, "stock:42", left-1, 0)
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
}
