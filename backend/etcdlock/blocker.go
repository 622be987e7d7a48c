package etcdlock

import (
	"context"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
)

// A waiter behind more than farBack others need not follow the queue, which costs
// the server an event for each client and hand-off. It watches one blocker, at
// least nearFront places ahead.
const farBack, nearFront = 32, 8

// blocker is an exclusive claim. While its key exists, no later claim holds the lock.
// The zero one is none.
type blocker struct {
	key     string
	created int64
}

func blockerOf(c claim) blocker { return blocker{string(c.Key), c.CreateRevision} }

func blockerAmong(ahead queue) blocker {
	if len(ahead) > farBack {
		for _, c := range slices.Backward(ahead[:len(ahead)-nearFront]) {
			if c.mode == driver.Exclusive {
				return blockerOf(c)
			}
		}
	}
	return blocker{}
}

// chooseBlocker keeps the blocker ahead of all this client's waiters. ahead is the claims before
// one of them.
func (w *watch) chooseBlocker(ahead queue) {
	switch {
	case slices.ContainsFunc(ahead, func(c claim) bool { return blockerOf(c) == w.blocker }):
	case len(w.waiters) == 1:
		w.setBlocker(blockerAmong(ahead))
	default:
		w.setBlocker(blocker{})
	}
}

func (w *watch) setBlocker(b blocker) {
	if b != w.blocker {
		w.blocker = b
		w.restart()
	}
}

// followBlocker watches b until the watch ends. Once b is gone, it has w follow the whole queue.
func (s *store) followBlocker(ctx context.Context, w *watch, b blocker) {
	for response := range s.deletions(ctx, b.key) {
		gone, err := len(response.Events) > 0, response.Err()
		if response.Created && err == nil {
			gone, err = s.isGone(ctx, b)
		}
		if err != nil {
			return
		}
		s.mu.Lock()
		if gone && w.blocker == b {
			w.setBlocker(blocker{})
		}
		s.mu.Unlock()
	}
}

func (s *store) isGone(ctx context.Context, b blocker) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	got, err := s.get(ctx, b.key, clientv3.WithKeysOnly())
	return err == nil && (len(got.Kvs) == 0 || got.Kvs[0].CreateRevision != b.created), err
}

func (s *store) blockerFor(req driver.Request) blocker {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.watchFor(req); w != nil {
		return w.blocker
	}
	return blocker{}
}
