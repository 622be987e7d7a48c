package zklock

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock/internal/zknode"
)

const (
	minSweepPause = time.Second
	maxSweepPause = 10 * time.Minute // this client does not know when other clients' records expire
	pausePerSweep = 50               // times as long as the sweep took
	maxDeletions  = 500
)

// sweeper deletes expired records, as ZooKeeper's own TTL nodes are off by
// default. Every client that uses Once has one. It is guarded by store.mu.
type sweeper struct {
	timer     *time.Timer
	due       time.Time // zero unless a sweep is planned
	notBefore time.Time
	busy      bool
}

func (w *sweeper) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

// sweepOnce starts the first sweep at once, so that short-lived programs do their share.
func (s *store) sweepOnce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sweeper.timer == nil {
		s.planSweep(time.Now())
	}
}

func (s *store) sweepWithin(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.planSweep(time.Now().Add(min(d, maxSweepPause)))
}

// planSweep only ever brings the next sweep forward. The caller holds mu.
func (s *store) planSweep(at time.Time) {
	w := &s.sweeper
	if w.due.IsZero() || at.Before(w.due) {
		w.due = at
	}
	if w.busy || s.open.Err() != nil {
		return
	}
	w.stop()
	w.timer = time.AfterFunc(max(time.Until(w.due), time.Until(w.notBefore)), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !w.busy {
			w.due = time.Time{}
			w.busy = s.spawn(s.sweep)
		}
	})
}

func (s *store) sweep() {
	start, next := time.Now(), maxSweepPause
	buckets, err := query(s.open, s, func(conn *session) ([]string, error) {
		buckets, _, err := conn.Children(s.root + "/" + zknode.Records)
		return buckets, ignore(err, zk.ErrNoNode)
	})
	// In any order, so that sweeps which are cut short still cover them all.
	for _, i := range rand.Perm(len(buckets)) {
		var left time.Duration
		left, err = query(s.open, s, func(conn *session) (time.Duration, error) { return s.sweepBucket(conn, s.bucketPath(buckets[i])) })
		if err == nil {
			next = min(next, left)
		}
		if err = ignore(err, zk.ErrNoAuth); err != nil {
			break
		}
	}
	if err != nil {
		next = 10 * minSweepPause
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweeper.busy = false
	s.sweeper.notBefore = time.Now().Add(min(max(pausePerSweep*time.Since(start), minSweepPause), maxSweepPause))
	s.planSweep(time.Now().Add(next))
}

// sweepBucket returns how soon the bucket needs another visit.
func (s *store) sweepBucket(conn *session, bucket string) (next time.Duration, _ error) {
	children, _, err := conn.Children(bucket)
	if err != nil {
		return maxSweepPause, ignore(err, zk.ErrNoNode)
	}
	clock, err := s.serverTime(conn)
	if err != nil {
		return maxSweepPause, err
	}
	// A record has several markers only if someone deleted an earlier one by hand.
	markers := map[string][]zknode.Marker{}
	for _, child := range children {
		if marker, ok := zknode.ParseMarker(child); ok {
			markers[marker.Node] = append(markers[marker.Node], marker)
		}
	}
	slices.Sort(children)
	var expired [][]any
	next, now := maxSweepPause, clock.earliest()
	for record, own := range markers {
		var ops []any
		var left time.Duration
		for _, marker := range own {
			ops = append(ops, deletion(bucket, marker.Name()))
			left = max(left, time.UnixMilli(marker.Expires).Sub(now))
		}
		if left > 0 {
			next = min(next, left)
			continue
		}
		if _, found := slices.BinarySearch(children, record); found {
			ops = append(ops, deletion(bucket, record))
		}
		expired = append(expired, ops)
	}
	for chunk := range slices.Chunk(expired, maxDeletions) {
		if _, err := conn.Multi(slices.Concat(chunk...)...); err != nil {
			return 0, ignore(err, zk.ErrNoNode) // another client is sweeping here
		}
	}
	return next, nil
}
