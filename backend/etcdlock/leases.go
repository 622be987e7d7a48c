package etcdlock

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// minSpare is the least that a lease gets beyond the TTL, so that later calls can share it.
	minSpare = 500 * time.Millisecond

	// sharedFor bounds how long a lease is shared, so that it does not expire under a request.
	sharedFor = time.Second

	// drift is taken off a lease for the clocks' rates during its spare time. The
	// client's own margin covers the TTL.
	drift = 50 * time.Millisecond

	// maxGrantWait is how long calls join a grant that is under way. Later ones ask
	// again, perhaps of another member (G10).
	maxGrantWait = 100 * time.Millisecond

	// maxKeys bounds the keys of a lease. For a user other than root, a current etcd checks
	// the permission for every one of them at each put, and meanwhile applies no other write.
	maxKeys = 64
)

// instant is milliseconds on this process's monotonic clock, which begins at the Unix time.
type instant int64

var processStart = time.Now()

func instantOf(t time.Time) instant {
	return instant(processStart.UnixMilli() + t.Sub(processStart).Milliseconds())
}

func (i instant) add(d time.Duration) instant { return i + instant(d.Milliseconds()) }

// etcdLease is a lease of etcd's, not one of dibs. Up to maxKeys keys that are written
// in the same second share one.
type etcdLease struct {
	id     clientv3.LeaseID
	length time.Duration
	until  instant // it lasts at least until then

	term       uint64 // Raft's, when the grant was answered
	sureOfTerm bool   // that term had begun before the grant was asked for

	asked    time.Time
	answered chan struct{}
	keys     atomic.Int64 // slots taken, also by keys that may still arrive

	lastKeepAlive *keepAlive // the mutex of keepAlives guards it
}

// freeSlot gives back the slot of one key. l may be nil.
func (l *etcdLease) freeSlot() {
	if l != nil {
		l.keys.Add(-1)
	}
}

// leases holds the recent leases of each length, oldest first.
type leases struct {
	client *clientv3.Client
	term   *atomic.Uint64

	mu        sync.Mutex
	bySeconds map[int64][]*etcdLease
	sweepAt   int // the size at which the map is next swept
}

func newLeases(client *clientv3.Client, term *atomic.Uint64) *leases {
	return &leases{client: client, term: term, bySeconds: map[int64][]*etcdLease{}}
}

// forClaims returns a lease that lasts for ttl from the time of the call, and takes a slot on it
// for each key.
func (ls *leases) forClaims(ctx context.Context, ttl time.Duration, keys int) (*etcdLease, error) {
	return ls.shareOrGrant(ctx, ttl, minSpare, sharedFor, int64(keys))
}

// forRecord is forClaims for one record or tombstone. That may stay a thousandth longer, so that
// the records of a day need few leases.
func (ls *leases) forRecord(ctx context.Context, keep time.Duration) (*etcdLease, error) {
	return ls.shareOrGrant(ctx, keep, max(minSpare, keep/1000), max(sharedFor, keep/1000), 1)
}

// forTransfer returns a lease for one key alone, which can therefore be revoked once that key has left it.
func (ls *leases) forTransfer(ctx context.Context, ttl time.Duration) (*etcdLease, error) {
	l := &etcdLease{asked: time.Now(), answered: make(chan struct{})}
	return l, ls.grant(ctx, l, int64((ttl+drift+time.Second-1)/time.Second))
}

func (ls *leases) shareOrGrant(ctx context.Context, ttl, spare, maxAge time.Duration, keys int64) (*etcdLease, error) {
	ttl = min(ttl, clientv3.MaxLeaseTTL*time.Second-spare)
	seconds := int64((ttl + spare + time.Second - 1) / time.Second)
	needed := instantOf(time.Now()).add(ttl)
	for {
		l, isNew := ls.reserve(seconds, needed, maxAge, keys)
		if isNew {
			return l, ls.grant(ctx, l, seconds)
		}
		select {
		case <-l.answered:
			if l.until >= needed {
				return l, nil
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// reserve takes slots on a lease, whose grant may be under way. The caller has to grant a new one.
func (ls *leases) reserve(seconds int64, needed instant, maxAge time.Duration, keys int64) (_ *etcdLease, isNew bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.bySeconds[seconds] {
		if l.keys.Load()+keys > maxKeys {
			continue
		}
		covers := l.until >= needed && age(l.asked) < maxAge
		beingGranted := l.until == 0 && age(l.asked) < maxGrantWait
		if covers || beingGranted {
			l.keys.Add(keys)
			return l, false
		}
	}
	l := &etcdLease{asked: time.Now(), answered: make(chan struct{})}
	l.keys.Store(keys)
	ls.remember(seconds, l)
	return l, true
}

// age also asks the wall clock, since the monotonic one stops while a machine is suspended.
func age(t time.Time) time.Duration { return max(time.Since(t), time.Since(t.Round(0))) }

func (ls *leases) remember(seconds int64, l *etcdLease) {
	old := func(l *etcdLease) bool { return age(l.asked) > sharedFor }
	if len(ls.bySeconds) >= ls.sweepAt {
		maps.DeleteFunc(ls.bySeconds, func(_ int64, recent []*etcdLease) bool { return len(recent) == 0 || old(recent[len(recent)-1]) })
		ls.sweepAt = 2*len(ls.bySeconds) + 64
	}
	ls.bySeconds[seconds] = append(slices.DeleteFunc(ls.bySeconds[seconds], old), l)
}

func (ls *leases) grant(ctx context.Context, l *etcdLease, seconds int64) error {
	termBefore := ls.term.Load()
	granted, err := withLeader(ctx, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return ls.client.Grant(ctx, seconds)
	})
	ls.mu.Lock()
	defer ls.mu.Unlock()
	defer close(l.answered)
	if err != nil {
		ls.bySeconds[seconds] = slices.DeleteFunc(ls.bySeconds[seconds], func(other *etcdLease) bool { return other == l })
		return err
	}
	l.id, l.length = granted.ID, time.Duration(granted.TTL)*time.Second
	l.until = l.endIfRenewed(l.asked)
	l.term, l.sureOfTerm = granted.GetRaftTerm(), granted.GetRaftTerm() == termBefore
	return nil
}

// endIfRenewed is how long l lasts at least, if a request that was sent then has started its time.
func (l *etcdLease) endIfRenewed(sent time.Time) instant {
	return instantOf(sent).add(l.length - drift)
}

// forget drops all recent leases, after etcd has said that one of them is gone.
func (ls *leases) forget() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	clear(ls.bySeconds)
}
