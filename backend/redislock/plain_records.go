package redislock

import (
	"cmp"
	"context"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
)

func (p plainStore) Record(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (recorded bool, _ error) {
	keys := []string{p.Lock(req.Name), p.RecordKey(req.Name)}
	replicas := p.ConnectedReplicas(ctx, req.Name)
	err := p.Transact(ctx, redisnode.Upkeep, keys[0], func(s *redisnode.Session) error {
		s.AwaitReplicas = replicas
		values, _, err := s.Watch(keys, nil)
		if err != nil {
			return err
		}
		_, stored, unreadable := redisnode.ParseRecord(values[1])
		holds, mayWrite := writtenBy(values[0], req.ID), values[1] == "" || unreadable == nil && req.MayReplace(stored, value)
		switch {
		case writtenBy(values[1], req.ID): // a replay has to write, or a WAIT would not cover it
			recorded, err = commit(s, true, command{"pexpire", keys[1], keep.Milliseconds()})
		case holds && mayWrite:
			recorded, err = commit(s, true, command{"set", keys[1], "dibs1 " + req.ID + " " + string(value), "px", keep.Milliseconds()})
		}
		return err
	})
	return recorded, err
}

func (p plainStore) Recall(ctx context.Context, name string) (record driver.Record, _ error) {
	key := p.RecordKey(name)
	err := p.Transact(ctx, redisnode.Ordinary, key, func(s *redisnode.Session) error {
		record = driver.Record{}
		values, expiry, err := s.Watch([]string{key}, nil, command{"pttl", key})
		if err != nil || values[0] == "" {
			return err
		}
		left, _ := expiry[0].Int64()
		record.Remaining = time.Duration(max(left, 0)) * time.Millisecond
		_, record.Value, err = redisnode.ParseRecord(values[0])
		if err != nil || p.Replicas == 0 {
			return err
		}
		// The record's writer may have given up on the replicas. WAIT covers only this
		// connection's writes, so write the expiry again.
		if left > 0 {
			_, err = s.Commit(true, command{"pexpire", key, left})
		}
		return cmp.Or(err, s.Unconfirmed)
	})
	if err != nil {
		return driver.Record{}, err
	}
	return record, nil
}

// Forget need not name the record's writer: if a later run records first, WATCH aborts it.
func (p plainStore) Forget(ctx context.Context, name string) (found bool, _ error) {
	key := p.RecordKey(name)
	err := p.Transact(ctx, redisnode.Ordinary, key, func(s *redisnode.Session) error {
		values, _, err := s.Watch([]string{key}, nil)
		if err != nil || values[0] == "" {
			return err
		}
		if _, _, err := redisnode.ParseRecord(values[0]); err != nil {
			return err
		}
		found, err = commit(s, true, command{"del", key})
		return err
	})
	return found, p.NotSentIfUnconnected(err)
}
