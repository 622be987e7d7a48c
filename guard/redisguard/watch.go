package redisguard

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
)

// watchKeeper is a hook that refuses, while the caller's function runs, whatever
// would end the WATCH: the writes queued after that would go through unchecked.
type watchKeeper struct {
	active  bool
	refusal error // kept, as the function may ignore it
}

// keepWatch calls change, and fails if that tried to end the WATCH on tx.
func keepWatch(tx *redis.Tx, change func() error) error {
	k := &watchKeeper{active: true}
	tx.AddHook(k)
	defer func() { k.active = false }()
	if err := change(); err != nil {
		return err
	}
	return k.refusal
}

func (k *watchKeeper) refuses(cmds ...redis.Cmder) bool {
	if !k.active {
		return false
	}
	for _, cmd := range cmds {
		switch name := cmd.Name(); name {
		case "multi", "exec", "discard", "unwatch", "reset":
			k.refusal = driver.Invalidf("the function sent %s, which would end the watch: queue writes without Exec or TxPipelined, and batch reads with Pipeline", strings.ToUpper(name))
		}
	}
	if k.refusal == nil {
		return false
	}
	for _, cmd := range cmds {
		cmd.SetErr(k.refusal)
	}
	return true
}

func (k *watchKeeper) DialHook(next redis.DialHook) redis.DialHook { return next }

func (k *watchKeeper) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if k.refuses(cmd) {
			return k.refusal
		}
		return next(ctx, cmd)
	}
}

func (k *watchKeeper) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if k.refuses(cmds...) {
			return k.refusal
		}
		return next(ctx, cmds)
	}
}
