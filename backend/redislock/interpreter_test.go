package redislock_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// newInterpreters has the table redis at another address in each run of a script.
type newInterpreters struct{}

func (newInterpreters) DialHook(next redis.DialHook) redis.DialHook { return next }

func (newInterpreters) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (newInterpreters) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if args := cmd.Args(); cmd.Name() == "eval" {
			args[1] = strings.ReplaceAll(args[1].(string), "tostring(redis)", "table.concat(redis.call('TIME'))")
		}
		return next(ctx, cmd)
	}
}

// miniredis is such a server.
func TestAServerWithoutInfoThatRunsEachScriptInANewInterpreterGrants(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t, withUser...)
	for _, name := range []string{"first", "second"} {
		client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "confined", Password: "secret"})
		t.Cleanup(func() { _ = client.Close() })
		client.AddHook(newInterpreters{})
		wantGrant(t, attach(t, client, deaf, redislock.WithRecovery(time.Hour)), name)
	}
}
