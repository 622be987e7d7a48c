package etcdlock

import (
	"cmp"
	"context"
	"iter"
	"regexp"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/listing"
)

const (
	keysPerPage = 1000
	maxQueries  = 16
)

// remaining is what is left of a lease, rounded down to seconds.
func (s *store) remaining(ctx context.Context, lease int64) (time.Duration, error) {
	if lease == 0 {
		return 0, nil
	}
	left, err := s.timeToLive(ctx, lease)
	if err != nil {
		return 0, err
	}
	return max(time.Duration(left.TTL)*time.Second, time.Millisecond), nil // 0 would mean unlimited
}

func (s *store) timeToLive(ctx context.Context, lease int64) (*clientv3.LeaseTimeToLiveResponse, error) {
	return withLeader(ctx, func(ctx context.Context) (*clientv3.LeaseTimeToLiveResponse, error) {
		return s.client.TimeToLive(ctx, clientv3.LeaseID(lease))
	})
}

func (s *store) Inspect(ctx context.Context, name string) (driver.Status, error) {
	return call(ctx, s, func(ctx context.Context) (driver.Status, error) {
		q, header, err := s.read(ctx, name)
		if err != nil {
			return driver.Status{}, err
		}
		statuses, err := s.describe(ctx, []string{name}, []queue{q}, header.RaftTerm)
		return statuses[0], err
	})
}

// describe returns a status for each name, even with an error. The queues were read in term.
func (s *store) describe(ctx context.Context, names []string, queues []queue, term uint64) ([]driver.Status, error) {
	left := map[int64]*time.Duration{}
	var queries errgroup.Group
	queries.SetLimit(maxQueries)
	for _, c := range slices.Concat(queues...) {
		if left[c.Lease] == nil {
			d := new(time.Duration)
			left[c.Lease] = d
			queries.Go(func() (err error) {
				*d, err = s.remaining(ctx, c.Lease)
				return err
			})
		}
	}
	err := queries.Wait()
	statuses := make([]driver.Status, len(names))
	for i, q := range queues {
		status, holders := &statuses[i], len(q.holders())
		status.Name = names[i]
		for place, c := range q {
			byDate := s.leftByDate(ctx, c.date(), term)
			e := c.entry(place < holders)
			e.Remaining = min(*left[c.Lease], max(byDate, time.Millisecond)) // a ticket past its date keeps Mutex out until it is deleted
			e.Age = c.details().age(e.Remaining)
			if place < holders {
				status.Holders = append(status.Holders, e)
			} else {
				status.Waiters = append(status.Waiters, e)
			}
		}
	}
	return statuses, err
}

func (s *store) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	scan := func(from string) ([]string, string, error) { return s.scan(ctx, prefix, from) }
	return listing.Stream(maxBatch, scan, func(names []string) ([]driver.Status, error) {
		return call(ctx, s, func(ctx context.Context) ([]driver.Status, error) { return s.inspectAll(ctx, names) })
	})
}

// lockLeaf tells locks from an application's other keys. concurrency.Mutex names a key after its lease.
var lockLeaf = regexp.MustCompile(`^(dibs\d+-[^/]+|[0-9a-f]{1,16})$`)

// scan returns a page of names, and the key at which the next begins, if any does.
func (s *store) scan(ctx context.Context, prefix, from string) (names []string, next string, _ error) {
	first := s.keys.namePrefix(cmp.Or(prefix, "/")) // the keys of Once and tombstones sort before those of any name
	end := clientv3.GetPrefixRangeEnd(s.keys.namePrefix(prefix))
	page, err := call(ctx, s, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return s.get(ctx, cmp.Or(from, first), clientv3.WithRange(end), clientv3.WithKeysOnly(), clientv3.WithLimit(keysPerPage))
	})
	if err != nil {
		return nil, "", err
	}
	for _, kv := range page.Kvs {
		name, leaf := s.keys.split(string(kv.Key))
		if lockLeaf.MatchString(leaf) && driver.Listed(name, prefix) {
			names = append(names, name)
		}
		next = string(kv.Key) + "\x00"
	}
	names = slices.Compact(names)
	if len(names) > 0 { // skip the rest of the last name's queue, or it would be listed twice
		next = max(next, clientv3.GetPrefixRangeEnd(s.keys.lock(names[len(names)-1])))
	}
	if !page.More {
		next = ""
	}
	return names, next, nil
}

func (s *store) inspectAll(ctx context.Context, names []string) ([]driver.Status, error) {
	var reads []clientv3.Op
	for _, name := range names {
		reads = append(reads, clientv3.OpGet(s.keys.lock(name), clientv3.WithPrefix()))
	}
	answer, err := s.transact(ctx, reads)
	if err != nil {
		return nil, err
	}
	queues := make([]queue, len(names))
	for i, result := range answer.Responses {
		q := s.keys.queue(result.GetResponseRange().Kvs)
		if slices.ContainsFunc(q, func(c claim) bool { return c.Lease != 0 }) {
			queues[i] = q
		}
	}
	return s.describe(ctx, names, queues, answer.Header.RaftTerm)
}
