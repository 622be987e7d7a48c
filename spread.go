package dibs

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet"
)

// Spread makes the caller a member of group, and runs fn for each shard in its share, each on
// a goroutine of its own. The members share the shards evenly, to within one. When a member
// comes or goes, about its share moves and no more. Members may give different lists, as
// during a deploy: a shard goes only to a member that lists it.
//
// Each shard is the exclusive lock GROUP/SHARD, and [FromContext] finds its lease under that
// name. fn should work until its context ends: with [ErrPreempted] if the shard is to move, and
// with [ErrLost] if its lock was lost. A shard moves only after fn has returned. An fn that
// returns by itself keeps its shard, and is run again after a second. That is logged, to
// [slog.Default] if the client has no logger.
//
// Spread waits through outages. When ctx ends it waits for every fn, and returns ctx's error.
// It returns sooner only if the client is closed, or the store refuses a lock.
//
// There may be 1 to 16,384 shards, all different. Of the options, Spread takes [WithTTL]
// and [WithLabel], and ignores the client's other defaults.
func (c *Client) Spread(ctx context.Context, group string, shards []string, fn func(ctx context.Context, shard string) error, opts ...Option) error {
	plain := defaultSettings()
	plain.TTL, plain.Label, plain.PID = c.defaults.TTL, c.defaults.Label, c.defaults.PID
	s, err := apply(plain, opts)
	if err := cmp.Or(c.unusable, err, checkFunc(fn != nil), checkShardSettings(s), fleet.CheckShards(group, shards)); err != nil {
		return err
	}
	s.Reenter = false
	return fleet.Spread(ctx, c.engine, fleet.Group{
		Name: group, Shards: shards, Settings: s, Work: fn, Logger: cmp.Or(c.config.Logger, slog.Default()),
	})
}

func checkShardSettings(s core.Settings) error {
	switch {
	case s.Mode != driver.Exclusive || s.Weight != 0:
		return driver.Invalidf("a shard has one owner, so Spread cannot be shared, limited or weighted")
	case s.HasPriority:
		return driver.Invalidf("the members of a group are equals, so Spread takes no priority")
	case s.Wait != core.Forever:
		return driver.Invalidf("Spread lasts as long as its context, so it takes no wait")
	case !s.Renewed || s.MaxHold != 0:
		return driver.Invalidf("a member keeps a shard until another is to have it, so Spread takes no longest hold, and cannot be without renewal")
	}
	return nil
}
