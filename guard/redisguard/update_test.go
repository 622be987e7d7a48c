package redisguard_test

import (
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/guard/redisguard"
)

func anEarlyExecCannotShedTheWatch(t *testing.T, rdb redis.UniversalClient) {
	ctx := t.Context()
	type pipelined func(*redis.Tx) redis.Pipeliner
	increment := func(reads pipelined, meanwhile func()) error {
		return redisguard.Update(ctx, rdb, []string{"early"}, func(read *redis.Tx, write redis.Pipeliner) error {
			pipeline := reads(read)
			stored := pipeline.Get(ctx, "early")
			if _, err := pipeline.Exec(ctx); err != nil {
				return err
			}
			meanwhile()
			n, _ := stored.Int()
			return set(t, "early", strconv.Itoa(n+1))(write)
		})
	}
	rdb.Set(ctx, "early", 0, 0)
	wantErr(t, increment((*redis.Tx).Pipeline, func() {}), nil)
	wantErr(t, increment((*redis.Tx).TxPipeline, func() { rdb.Incr(ctx, "early") }), dibs.ErrInvalid)
	wantErr(t, increment(func(read *redis.Tx) redis.Pipeliner {
		read.Unwatch(ctx)
		return read.Pipeline()
	}, func() { rdb.Incr(ctx, "early") }), dibs.ErrInvalid)

	wantErr(t, redisguard.Commit(ctx, rdb, func(write redis.Pipeliner) error {
		_, _ = write.TxPipelined(ctx, set(t, "early", "first"))
		stamp(t, rdb, "early", 2)
		return set(t, "early", "stale")(write)
	}, stamp(t, rdb, "early", 1)), dibs.ErrInvalid)
	wantValue(t, rdb, "early", "1")
}
