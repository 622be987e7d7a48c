package etcdlock

import (
	"context"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
)

// A waiter behind more than farBack others need not follow the queue, which costs
// the server an event for each client and hand-off. It watches one landmark, at
// least nearFront places ahead.
const farBack, nearFront = 32, 8

// landmark is an exclusive claim. While its key exists, no later claim holds the lock.
// The zero one is none.
type landmark struct {
	key     string
	created int64
}

func landmarkOf(c claim) landmark { return landmark{string(c.Key), c.CreateRevision} }

func landmarkAmong(ahead queue) landmark {
	if len(ahead) > farBack {
		for _, c := range slices.Backward(ahead[:len(ahead)-nearFront]) {
			if c.mode == driver.Exclusive {
				return landmarkOf(c)
			}
		}
	}
	return landmark{}
}

// chooseLandmark keeps the landmark ahead of all waiters, given what is ahead of one of them.
func (w *watch) chooseLandmark(ahead queue) {
	switch {
	case slices.ContainsFunc(ahead, func(c claim) bool { return landmarkOf(c) == w.landmark }):
	case len(w.waiters) == 1:
		w.setLandmark(landmarkAmong(ahead))
	default:
		w.setLandmark(landmark{})
	}
}

func (w *watch) setLandmark(l landmark) {
	if l != w.landmark {
		w.landmark = l
		w.startOver()
	}
}

// followLandmark returns when its watch ends, and has the queue followed once l is gone.
func (s *store) followLandmark(ctx context.Context, w *watch, l landmark) {
	for news := range s.deletions(ctx, l.key) {
		gone, err := len(news.Events) > 0, news.Err()
		if news.Created && err == nil {
			gone, err = s.isGone(ctx, l)
		}
		if err != nil {
			return
		}
		s.mu.Lock()
		if gone && w.landmark == l {
			w.setLandmark(landmark{})
		}
		s.mu.Unlock()
	}
}

func (s *store) isGone(ctx context.Context, l landmark) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	got, err := s.get(ctx, l.key, clientv3.WithKeysOnly())
	return err == nil && (len(got.Kvs) == 0 || got.Kvs[0].CreateRevision != l.created), err
}

func (s *store) landmarkFor(req driver.Request) landmark {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.watchFor(req); w != nil {
		return w.landmark
	}
	return landmark{}
}
