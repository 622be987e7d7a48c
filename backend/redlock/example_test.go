package redlock_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redlock"
)

func ExampleNew() {
	var nodes []redis.UniversalClient
	for _, addr := range []string{"redis-a:6379", "redis-b:6379", "redis-c:6379"} {
		node := redis.NewClient(&redis.Options{Addr: addr})
		defer node.Close()
		nodes = append(nodes, node)
	}
	locks := dibs.New(redlock.New(nodes))
	defer locks.Close()

	err := locks.Do(context.Background(), "stock:42", func(ctx context.Context) error {
		log.Print("holding token ", dibs.FromContext(ctx, "stock:42").Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
