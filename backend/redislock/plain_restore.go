package redislock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
	"github.com/dibs/dibs/internal/store/redisnode"
)

func (p plainStore) Restore(ctx context.Context, holders []driver.Holder) []driver.Renewal {
	return p.RestoreWith(ctx, holders, func(ctx context.Context, purpose redisnode.Purpose, pre *redisnode.Precondition, holders []driver.Holder) []driver.Renewal {
		results := make([]driver.Renewal, len(holders))
		background.Each(len(holders), maxAcquires, func(i int) {
			held, err := p.restore(ctx, purpose, pre, holders[i])
			if held && err == nil {
				err = p.raise(ctx, purpose, p.Counter(p.Slot(holders[i].Name), "token"), holders[i].Token)
			}
			results[i] = driver.Renewal{Held: held && err == nil, Err: err}
		})
		return results
	})
}

// restore is restore.lua for an exclusive holder. Stale sharers go with their marker.
func (p plainStore) restore(ctx context.Context, purpose redisnode.Purpose, pre *redisnode.Precondition, h driver.Holder) (held bool, _ error) {
	keys, end := p.AppendLockKeys(nil, h.Name), time.UnixMilli(pre.RestoresUntil())
	err := p.Transact(ctx, purpose, keys[0], func(s *redisnode.Session) error {
		held = false
		values, more, err := s.Watch([]string{keys[0], p.tombstone(h.Request)}, nil, command{"time"}, command{"pttl", keys[0]}, command{"hgetall", keys[2]})
		if err != nil || values[1] != "" {
			return err
		}
		now, timeErr := redisnode.ParseTime(more[0].Val())
		left, leftErr := more[1].Int64()
		if err := cmp.Or(more[0].Err(), timeErr, leftErr); err != nil {
			return err
		}
		const absent = -2
		present, known := redisnode.ParseHolder(values[0], 0)
		switch holds := known && present.ID == h.ID; {
		case !now.Before(end):
			held = holds
			return nil
		case holds:
			h.TTL = max(h.TTL, time.Duration(left)*time.Millisecond)
		case left != absent && !strings.HasPrefix(values[0], "dibs1 "), // a foreign lock
			known && present.Token >= h.Token,
			redisnode.IsMarker(values[0]) && anyRestored(more[2].Val(), now):
			return nil
		}
		held, err = commit(s, true, command{"set", keys[0], holderValue(h.Request, h.Token, end), "px", h.TTL.Milliseconds()})
		return err
	})
	return held, err
}

// anyRestored reports whether a lock's claims have a sharer that was put back in this recovery.
func anyRestored(claims any, now time.Time) bool {
	return slices.ContainsFunc(redisnode.Flatten(claims), func(item any) bool {
		var since int64
		_, _ = fmt.Sscanf(fmt.Sprint(item), "dibs1 0 0 %d", &since)
		return since > now.UnixMilli()
	})
}
