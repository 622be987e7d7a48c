// Followers runs three servers that elect a leader. Each watches the lock, and sends
// writes to the address in the leader's label. When the leader is killed, the others
// find the next one.
//
//	go run ./examples/followers [-url redis://localhost:6379]
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/examples/internal/demo"
)

const election = "example:leader"

func main() { demo.Main(run, serve) }

func serve(ctx context.Context, env *demo.Env, args []string) (http.Handler, error) {
	var leading atomic.Bool
	address, _, err := demo.Listen(0, demo.Handler(func(*http.Request) (string, error) {
		if !leading.Load() {
			return "", errors.New("no longer the leader")
		}
		return args[0], nil
	}))
	if err != nil {
		return nil, err
	}
	go func() {
		log.Fatal(env.Locks.Lead(ctx, election, func(ctx context.Context) error {
			leading.Store(true)
			defer leading.Store(false)
			<-ctx.Done()
			return nil
		}, dibs.WithLabel(address), dibs.WithTTL(3*time.Second)))
	}()

	var leader atomic.Pointer[string]
	go func() {
		for status, err := range env.Locks.Watch(ctx, election) {
			if err == nil && len(status.Holders) > 0 {
				leader.Store(&status.Holders[0].Label)
			}
		}
	}()
	return demo.Handler(func(r *http.Request) (string, error) {
		address := leader.Load()
		if address == nil {
			return "", errors.New("there is no leader yet")
		}
		reply, err := demo.Post(r.Context(), *address, nil)
		return reply.Body, err
	}), nil
}

func run(ctx context.Context, env *demo.Env) error {
	names := []string{"a", "b", "c"}
	var fleet demo.Fleet
	defer func() { fleet.Stop() }()
	for _, name := range names {
		started, err := env.Start(1, name)
		fleet = append(fleet, started...)
		if err != nil {
			return err
		}
	}
	for {
		leader, err := agreedLeader(ctx, fleet)
		if err != nil {
			return err
		}
		fmt.Printf("%d of %d servers send their writes to %s\n", len(fleet), len(fleet), leader)
		if len(fleet) == 2 {
			return nil
		}
		i := slices.Index(names, leader)
		fleet[i : i+1].Stop()
		fleet, names = slices.Delete(fleet, i, i+1), slices.Delete(names, i, i+1)
		fmt.Println("killed", leader)
	}
}

// agreedLeader writes through each server, until one leader has answered them all.
func agreedLeader(ctx context.Context, fleet demo.Fleet) (string, error) {
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		var answers []string
		for _, server := range fleet {
			if reply, err := demo.Post(ctx, server.URL, nil); err == nil {
				answers = append(answers, reply.Body)
			}
		}
		if len(answers) == len(fleet) && slices.Min(answers) == slices.Max(answers) {
			return answers[0], nil
		}
	}
	return "", ctx.Err()
}
