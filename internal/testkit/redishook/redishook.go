// Package redishook has go-redis hooks such as applications add to their clients.
package redishook

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Hook is called with each command before it is sent, alone or in a pipeline.
type Hook func(redis.Cmder)

// Prefix puts outer before every argument that begins with dibs's default prefix.
func Prefix(outer string) Hook {
	return func(cmd redis.Cmder) {
		for i, arg := range cmd.Args() {
			if text, _ := arg.(string); strings.HasPrefix(text, "lock:") {
				cmd.Args()[i] = outer + text
			}
		}
	}
}

// DialHook changes nothing.
func (Hook) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook calls h with the command.
func (h Hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h(cmd)
		return next(ctx, cmd)
	}
}

// ProcessPipelineHook calls h with each command.
func (h Hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			h(cmd)
		}
		return next(ctx, cmds)
	}
}
