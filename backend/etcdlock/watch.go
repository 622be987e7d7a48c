package etcdlock

import (
	"context"
	"maps"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	// unwatchedPoll is how often a waiter asks while its watch is not in place.
	unwatchedPoll = 250 * time.Millisecond

	// watchLinger is how long a watch outlasts its last waiter, at the least.
	watchLinger = 2 * time.Second

	maxDeletions = 256
)

// watch follows the deletions in one lock's range, and so knows when a waiter of this
// client reaches the front without asking. The store's mutex guards it.
type watch struct {
	waiters map[string]int64 // each ID's latest Request.Sent
	used    bool             // since the last call of stillNeeded

	blocker blocker // if there is one, only its deletion is followed
	restart func()  // ends what is being followed

	queue    queue // as it was at revision, less what was deleted since
	revision int64

	// deletions has every deletion that was reported after the revision from, which is 0 while no
	// watch runs. A read of the queue may be answered after later deletions, and adopt then applies
	// them.
	deletions []deletion
	from      int64
}

type deletion struct {
	key      string
	revision int64
}

// await has a claim signalled once it holds the lock, given a queue that it waits in.
// It returns a Reply's RetryIn.
func (s *store) await(req driver.Request, st claimState, q queue, revision int64) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return 0
	}
	w := s.watches[req.Name]
	if w == nil {
		w = &watch{waiters: map[string]int64{}, restart: func() {}}
		s.watches[req.Name] = w
		s.background.Go(func() { s.keepWatching(req.Name, w) })
	}
	s.setState(req.ID, st)
	w.waiters[req.ID], w.used = req.Sent, true
	w.chooseBlocker(q.ahead(req.ID))
	if w.blocker != (blocker{}) {
		return 0
	}
	if !w.adopt(q, revision) {
		return unwatchedPoll
	}
	s.signalHolders(w)
	return 0
}

// watchFor returns the watch that has this waiter, if any. It needs the mutex.
func (s *store) watchFor(req driver.Request) *watch {
	if w := s.watches[req.Name]; w != nil {
		if _, waits := w.waiters[req.ID]; waits {
			return w
		}
	}
	return nil
}

// stopWaiting ends a claim's signals. It needs the mutex.
func (s *store) stopWaiting(req driver.Request) {
	if w := s.watches[req.Name]; w != nil {
		delete(w.waiters, req.ID)
	}
}

// adopt reports whether the watch now knows the queue as of revision or later.
func (w *watch) adopt(q queue, revision int64) bool {
	if w.from != 0 && revision >= w.from && revision > w.revision {
		w.queue, w.revision = slices.Clone(q), revision
		for _, d := range w.deletions {
			w.apply(d)
		}
	}
	return w.revision >= revision
}

func (w *watch) apply(d deletion) {
	if d.revision > w.revision {
		w.queue = slices.DeleteFunc(w.queue, func(c claim) bool { return string(c.Key) == d.key })
	}
}

// signalHolders signals the waiters who hold the lock. It needs the mutex.
func (s *store) signalHolders(w *watch) {
	if len(w.waiters) == 0 {
		return
	}
	for _, c := range w.queue.holders() {
		sent, waits := w.waiters[c.id]
		if st := s.claims[c.id]; waits && st.created == c.CreateRevision {
			delete(w.waiters, c.id)
			st.holds, st.since = true, instantOf(time.Now())
			s.claims[c.id] = st
			token, _ := c.token()
			s.listener.Granted(driver.HandOff{ID: c.id, Token: token, Sent: sent})
		}
	}
}

// keepWatching follows a lock for as long as it has waiters. After a compaction, or on
// a member without a leader, it starts again.
func (s *store) keepWatching(name string, w *watch) {
	ctx, cancel := context.WithCancel(s.open)
	defer cancel()
	s.background.Go(func() {
		for background.Sleep(ctx, watchLinger) && s.stillNeeded(name, w) {
		}
		cancel()
	})
	for ctx.Err() == nil {
		if failed := s.follow(ctx, name, w); failed {
			background.Sleep(ctx, unwatchedPoll)
		}
	}
}

// follow returns when its watch fails, or has to start over.
func (s *store) follow(ctx context.Context, name string, w *watch) (failed bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.mu.Lock()
	l := w.blocker
	w.restart = cancel
	s.mu.Unlock()
	if l != (blocker{}) {
		s.followBlocker(ctx, w, l)
	} else {
		s.followQueue(ctx, name, w)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	w.queue, w.revision, w.deletions, w.from = nil, 0, nil, 0
	return ctx.Err() == nil
}

func (s *store) stillNeeded(name string, w *watch) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := instantOf(time.Now())
	maps.DeleteFunc(w.waiters, func(id string, _ int64) bool { return s.claims[id].until < now })
	needed := w.used || len(w.waiters) > 0
	w.used = false
	if !needed {
		delete(s.watches, name)
	}
	return needed
}

// deletions watches from the present, so the caller has to read afterwards. etcd serves a watch
// from an earlier revision only every 100 ms.
func (s *store) deletions(ctx context.Context, key string, opts ...clientv3.OpOption) clientv3.WatchChan {
	return s.client.Watch(clientv3.WithRequireLeader(ctx), key, append(opts, clientv3.WithFilterPut(), clientv3.WithCreatedNotify())...)
}

func (s *store) followQueue(ctx context.Context, name string, w *watch) {
	for response := range s.deletions(ctx, s.keys.lock(name), clientv3.WithPrefix()) {
		err := response.Err()
		if err == nil && response.Created {
			err = s.catchUp(ctx, name, w, response.Header.Revision)
		}
		if err != nil {
			return
		}
		s.applyEvents(w, response.Events)
	}
}

func (s *store) catchUp(ctx context.Context, name string, w *watch, from int64) error {
	s.mu.Lock()
	w.from = from
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	q, header, err := s.read(ctx, name)
	s.mu.Lock()
	defer s.mu.Unlock()
	w.adopt(q, header.GetRevision())
	return err
}

func (s *store) applyEvents(w *watch, events []*clientv3.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, event := range events {
		d := deletion{string(event.Kv.Key), event.Kv.ModRevision}
		w.deletions = append(w.deletions, d)
		if len(w.deletions) > maxDeletions {
			w.from, w.deletions = w.deletions[0].revision, w.deletions[1:]
		}
		w.apply(d)
	}
	s.signalHolders(w)
}
