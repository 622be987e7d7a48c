package redisguard

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/guard/internal/guarding"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
)

var errChanged = errors.New("a watched key was changed")

type config struct {
	attempts int
}

// Option adjusts an [Update].
type Option func(*config)

// WithAttempts sets how often Update tries before it returns [ErrConflict]. The
// default is 20. The random pause between attempts grows from 1 ms to 100 ms.
func WithAttempts(n int) Option { return func(c *config) { c.attempts = n } }

// Update changes keys without a lock. It watches them and calls change, which
// reads through read and queues commands on write. They run in one MULTI/EXEC if
// none of the keys has changed meanwhile. If one has, Update starts over, so change
// must have no other effects. A transaction or an UNWATCH of its own, such as Exec
// on write, is refused with dibs.ErrInvalid.
//
// If change returns an error, nothing is written and Update returns it. After a
// network error the commands may have run, but never twice.
func Update(ctx context.Context, client redis.UniversalClient, keys []string, change func(read *redis.Tx, write redis.Pipeliner) error, opts ...Option) error {
	c := config{attempts: guarding.DefaultAttempts}
	for _, opt := range opts {
		opt(&c)
	}
	if len(keys) == 0 {
		return driver.Invalidf("there are no keys to watch")
	}
	var conflict bool // this call's own, and not one that change passes on
	return guarding.Retry(ctx, c.attempts, func(error) bool { return conflict }, func() error {
		conflict = false
		return client.Watch(ctx, func(tx *redis.Tx) error {
			queue := tx.TxPipeline()
			if err := keepWatch(tx, func() error { return change(tx, queue) }); err != nil {
				return err
			}
			cmds, err := queue.Exec(ctx)
			if errors.Is(err, redis.Nil) { // an empty reply, as LPOP may give, is no failure to commit
				err = redisnode.FirstError(cmds)
			}
			conflict = errors.Is(err, redis.TxFailedErr)
			if conflict {
				return errChanged
			}
			return err
		}, keys...)
	})
}
