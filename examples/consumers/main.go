// Consumers shares twelve partitions among processes that come and go, and prints who has
// which. A newcomer takes its share, and no other partition moves.
//
//	go run ./examples/consumers [-url redis://localhost:6379]
package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/examples/internal/demo"
)

var partitions = strings.Fields("a b c d e f g h i j k l")

func main() { demo.Main(run, serve) }

// serve is one consumer. It answers with the partitions that it is working on.
func serve(ctx context.Context, env *demo.Env, args []string) (http.Handler, error) {
	var working sync.Map
	go func() {
		log.Fatal(env.Locks.Spread(ctx, "example:orders", partitions, func(ctx context.Context, partition string) error {
			working.Store(partition, true)
			defer working.Delete(partition)
			<-ctx.Done() // a real consumer reads its partition until then, and commits its offset
			return nil
		}, dibs.WithLabel(args[0]), dibs.WithTTL(3*time.Second)))
	}()
	return demo.Handler(func(*http.Request) (string, error) {
		own := slices.DeleteFunc(slices.Clone(partitions), func(partition string) bool {
			_, ok := working.Load(partition)
			return !ok
		})
		return strings.Join(own, " "), nil
	}), nil
}

func run(ctx context.Context, env *demo.Env) error {
	consumers := map[string]demo.Fleet{}
	defer func() {
		for _, consumer := range consumers {
			consumer.Stop()
		}
	}()
	for _, name := range []string{"one", "two", "three", "one"} {
		var err error
		if consumer := consumers[name]; consumer != nil {
			fmt.Println(name, "is killed")
			consumer.Stop()
			delete(consumers, name)
		} else {
			fmt.Println(name, "joins")
			consumers[name], err = env.Start(1, name)
		}
		if err == nil {
			err = printShares(ctx, consumers)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// printShares waits until all consumers have equal shares, and prints them.
func printShares(ctx context.Context, consumers map[string]demo.Fleet) error {
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		var lines []string
		for _, name := range slices.Sorted(maps.Keys(consumers)) {
			reply, err := demo.Post(ctx, consumers[name].URL(0), nil)
			if err == nil && len(strings.Fields(reply.Body))*len(consumers) == len(partitions) {
				lines = append(lines, fmt.Sprintf("  %-5s  %s", name, reply.Body))
			}
		}
		if len(lines) == len(consumers) {
			fmt.Println(strings.Join(lines, "\n"))
			return nil
		}
	}
	return ctx.Err()
}
