package redislock_test

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redislock"
)

func ExampleNew() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer rdb.Close()
	locks := dibs.New(redislock.New(rdb, redislock.WithPrefix("shop:lock:")))
	defer locks.Close()

	err := locks.Do(context.Background(), "stock:42", func(ctx context.Context) error {
		fmt.Println("token:", dibs.FromContext(ctx, "stock:42").Token())
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
}
