package zklock

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock/internal/zknode"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	minSweepPause = time.Second
	maxSweepPause = 10 * time.Minute // this client does not know when other clients' records expire
	pausePerSweep = 50               // times as long as the sweep took
	maxDeletions  = 500
)

// startSweeping begins with a sweep, so that short-lived programs do their share.
func (s *store) startSweeping() {
	s.firstSweep.Do(func() { s.background.Go(s.keepSweeping) })
}

// keepSweeping deletes expired records, as ZooKeeper's own TTL nodes are off by default. Every
// client that uses Once runs it.
func (s *store) keepSweeping() {
	for s.awaitSweep() {
		start := time.Now()
		s.sweepWithin(s.sweep())
		background.Sleep(s.open, min(max(pausePerSweep*time.Since(start), minSweepPause), maxSweepPause))
	}
}

// awaitSweep returns once a sweep is due, and puts the next one off as far as it can. It
// reports false if the store closes first.
func (s *store) awaitSweep() bool {
	for s.open.Err() == nil {
		s.mu.Lock()
		left := time.Until(s.sweepDue)
		if left <= 0 {
			s.sweepDue = time.Now().Add(maxSweepPause)
		}
		s.mu.Unlock()
		if left <= 0 {
			return true
		}
		select {
		case <-time.After(left):
		case <-s.sweepSooner:
		case <-s.open.Done():
		}
	}
	return false
}

// sweepWithin only ever brings the next sweep forward.
func (s *store) sweepWithin(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d < time.Until(s.sweepDue) {
		s.sweepDue = time.Now().Add(d)
		background.Notify(s.sweepSooner)
	}
}

// sweep returns how soon the next one is needed.
func (s *store) sweep() time.Duration {
	next := maxSweepPause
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
		return 10 * minSweepPause
	}
	return next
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
