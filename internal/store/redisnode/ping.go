package redisnode

import (
	"cmp"
	"context"
)

var pingScript = NewScript("return redis.call('DEL', KEYS[1])")

// Ping is driver.Driver's Ping. Every primary that can have locks has to take a
// write, and the required replicas have to be there.
func (n *Node) Ping(ctx context.Context) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	slots := []Slot{0}
	if n.cluster != nil {
		if _, err := n.cluster.owner(ctx, n.Slot("")); err != nil {
			return err
		}
		slots = n.cluster.slotOfEachPrimary()
	}
	calls := make([]*Call, len(slots))
	for i, slot := range slots {
		calls[i] = &Call{Script: pingScript, Keys: []string{n.unusedKey(slot)}, Confirm: true}
	}
	if n.NoScripts {
		InParallel(calls, func(call *Call) { call.Err = n.pingWithoutScript(ctx, call.Keys[0]) })
	} else {
		n.Run(ctx, calls...)
	}
	for _, call := range calls {
		if err := cmp.Or(call.Err, call.Unconfirmed); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) pingWithoutScript(ctx context.Context, key string) error {
	return n.Transact(ctx, Ordinary, key, func(s *Session) error {
		if _, _, err := s.Watch([]string{key}, nil); err != nil {
			return err
		}
		_, err := s.Commit(true, Command{"del", key})
		return cmp.Or(err, s.Unconfirmed)
	})
}
