package redislock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
	"github.com/dibs/dibs/internal/store/redisnode"
)

// plainStore is the driver.Driver for servers that deny scripts. It stores what
// batch.lua does for an exclusive holder, and never joins a queue.
type plainStore struct {
	*redisnode.Node
	*redisnode.Recovery
	driver.NoTickets
	acquires *sync.Map // of shard to a *semaphore.Weighted of maxAcquires
}

// maxAcquires bounds the connections that polling waiters take on one server.
const maxAcquires = 4

type command = redisnode.Command

// writtenBy is true of a lock's value or a record that this claim stored.
func writtenBy(value, id string) bool { return strings.HasPrefix(value, "dibs1 "+id+" ") }

// changed reads the result of a SET NX, PEXPIRE or DEL in a transaction.
func changed(results []any, i int, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	err, _ = results[i].(error)
	return results[i] == "OK" || results[i] == int64(1), err
}

// commit runs the writes in one transaction, and reports whether the first changed its key.
// With confirm, it is an error if too few replicas have them.
func commit(s *redisnode.Session, confirm bool, writes ...command) (bool, error) {
	results, err := s.Commit(confirm, writes...)
	done, err := changed(results, 0, err)
	return done, cmp.Or(err, s.Unconfirmed)
}

func (p plainStore) Capabilities() driver.Capabilities {
	return driver.Capabilities{Recovery: p.RecoveryTime()}
}

func (p plainStore) Acquire(ctx context.Context, req driver.Request) (reply driver.Reply, _ error) {
	if req.Mode != driver.Exclusive {
		return reply, driver.Unsupportedf("shared locks and limits need scripts, which are turned off")
	}
	deadline := time.Now().Add(driver.CallTimeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	stored, _ := p.acquires.LoadOrStore(p.Shard(req.Name), semaphore.NewWeighted(maxAcquires))
	limiter := stored.(*semaphore.Weighted)
	err := limiter.Acquire(ctx, 1)
	if err != nil {
		return reply, driver.NotSent(fmt.Errorf("waiting for redis to answer earlier calls: %w", err))
	}
	defer limiter.Release(1)

	// From here on a cancellation would leave the claim in doubt, so only the deadline counts.
	ctx, cancel = context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	counter := p.Counter(p.Slot(req.Name), "token")
	err = p.WithPrecondition(req.Name, func(pre *redisnode.Precondition) error {
		if err = refusal(pre); err == nil {
			reply, err = p.acquire(ctx, pre, req, counter)
		}
		return err
	})
	if err != nil || !reply.Granted {
		return reply, p.NotSentIfUnconnected(err)
	}
	return reply, p.raise(ctx, redisnode.Ordinary, counter, reply.Token)
}

func holderValue(req driver.Request, token int64, since time.Time) string {
	return fmt.Sprintf("dibs1 %s %d %d %s", req.ID, token, since.UnixMilli(), redisnode.Terms(req))
}

func (p plainStore) acquire(ctx context.Context, pre *redisnode.Precondition, req driver.Request, counter string) (reply driver.Reply, _ error) {
	lock := p.Lock(req.Name)
	err := p.Transact(ctx, redisnode.Ordinary, lock, func(s *redisnode.Session) error {
		reply = driver.Reply{RetryIn: pollInterval}
		barred := pre.Err()
		reads, verify := pre.Reads()
		// Watching the lock proves that no grant of it came between this token and ours.
		values, more, err := s.Watch([]string{lock, p.tombstone(req)}, []string{counter}, append([]command{{"time"}}, reads...)...)
		if err != nil || values[1] != "" {
			return err
		}
		if err := verify(more[1:]); err != nil && barred == nil {
			return err
		}
		now, timeErr := redisnode.ParseTime(more[0].Val())
		if err := cmp.Or(redisnode.CheckFormat("the lock", values[0]), more[0].Err(), timeErr); err != nil {
			return err
		}
		last, _ := strconv.ParseInt(values[2], 10, 64)
		token := lockstate.NextToken(last, now)
		write := command{"set", lock, holderValue(req, token, now), "nx", "px", req.TTL.Milliseconds()}
		switch holder, known := redisnode.ParseHolder(values[0], 0); {
		case known && holder.ID == req.ID:
			token, write = holder.Token, command{"pexpire", lock, req.TTL.Milliseconds()}
		case barred != nil:
			reply, err = barredReply(barred)
			return err
		case known:
			reply.Holder = &holder
			return nil
		case values[0] != "":
			return nil
		}
		results, err := s.Commit(true, write)
		if granted, err := changed(results, 0, err); !granted {
			return err
		}
		reply = driver.Reply{Granted: true, Token: token}
		return s.Unconfirmed
	})
	return reply, err
}

// raise brings the counter up to a token before anyone uses that token (G7). It is a
// transaction of its own because all names share the counter: an acquire that watched it
// could starve. This one cannot, since a rival writer soon stores a token that is high enough.
func (p plainStore) raise(ctx context.Context, purpose redisnode.Purpose, counter string, token int64) error {
	return p.Transact(ctx, purpose, counter, func(s *redisnode.Session) error {
		values, _, err := s.Watch([]string{counter}, nil)
		if err != nil {
			return err
		}
		if last, _ := strconv.ParseInt(values[0], 10, 64); last >= token {
			return nil
		}
		_, err = commit(s, true, command{"set", counter, token})
		return err
	})
}

func (p plainStore) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	return p.RenewByShard(ctx, reqs, func(ctx context.Context, purpose redisnode.Purpose, reqs []driver.Request) []driver.Renewal {
		ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
		defer cancel()
		renewals := make([]driver.Renewal, len(reqs))
		redisnode.InParallel(p.RenewalGroups(reqs), func(group []int) { p.renew(ctx, purpose, reqs, group, renewals) })
		return renewals
	})
}

// renew stops watching a lock once it has another holder, whose writes would otherwise
// abort each retry of the transaction.
func (p plainStore) renew(ctx context.Context, purpose redisnode.Purpose, reqs []driver.Request, ours []int, renewals []driver.Renewal) {
	err := p.Transact(ctx, purpose, p.Lock(reqs[ours[0]].Name), func(s *redisnode.Session) error {
		var locks []string
		for _, i := range ours {
			locks = append(locks, p.Lock(reqs[i].Name))
		}
		values, _, err := s.Watch(locks, nil)
		if err != nil {
			return err
		}
		var still []int
		var writes []command
		for j, i := range ours {
			if writtenBy(values[j], reqs[i].ID) {
				still, writes = append(still, i), append(writes, command{"pexpire", locks[j], reqs[i].TTL.Milliseconds()})
			}
		}
		ours = still
		if ours == nil {
			return nil
		}
		results, err := s.Commit(true, writes...)
		for j, i := range ours {
			renewals[i].Held, renewals[i].Err = changed(results, j, err)
		}
		return cmp.Or(err, s.Unconfirmed)
	})
	for _, i := range ours {
		if err != nil {
			renewals[i] = driver.Renewal{Err: err}
		}
	}
}

func (p plainStore) Release(ctx context.Context, req driver.Request) (missing bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	if req.InDoubt { // first, so that the claim cannot be stored once it was found missing
		if err := p.leaveTombstone(ctx, req); err != nil {
			return false, err
		}
	}
	found, _, err := p.remove(ctx, redisnode.Upkeep, req.Name, req.ID)
	return !found && err == nil, err
}

// tombstone names one key for each claim. Acquires watch it, so a write to a shared key
// would abort them all.
func (p plainStore) tombstone(req driver.Request) string {
	return p.Counter(p.Slot(req.Name), "tombstones:"+req.ID)
}

func (p plainStore) leaveTombstone(ctx context.Context, req driver.Request) error {
	key := p.tombstone(req)
	return p.Transact(ctx, redisnode.Upkeep, key, func(s *redisnode.Session) error {
		if _, _, err := s.Watch(nil, []string{key}); err != nil {
			return err
		}
		_, err := commit(s, false, command{"set", key, "dibs1", "px", driver.TombstoneTTL.Milliseconds()})
		return err
	})
}

// remove deletes an exclusive lock, and wakes the first waiter that uses scripts.
func (p plainStore) remove(ctx context.Context, purpose redisnode.Purpose, name, id string) (found bool, value string, _ error) {
	keys := p.AppendLockKeys(nil, name)
	err := p.Transact(ctx, purpose, keys[0], func(s *redisnode.Session) error {
		values, queue, err := s.Watch(keys[:1], nil, command{"zrangebyscore", keys[1], 1, "+inf", "limit", 0, 1})
		if err != nil {
			return err
		}
		value = values[0]
		if !writtenBy(value, id) {
			return nil
		}
		found, err = commit(s, false, command{"del", keys[0]})
		if first, _ := queue[0].StringSlice(); found && len(first) > 0 {
			s.Signal(first[0])
		}
		return err
	})
	return found, value, err
}

func (p plainStore) Break(ctx context.Context, name, id string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	if err := p.Check(ctx, name); err != nil {
		return false, driver.NotSent(err)
	}
	broken, value, err := p.remove(ctx, redisnode.Ordinary, name, id)
	err = cmp.Or(err, redisnode.CheckFormat("the lock", value))
	if err != nil || !redisnode.IsMarker(value) {
		return broken, err
	}

	// The lock has sharers, from clients with scripts. Each of their changes writes the lock's
	// key, so it is enough to watch that.
	keys := p.AppendLockKeys(nil, name)
	err = p.Transact(ctx, redisnode.Ordinary, keys[0], func(s *redisnode.Session) error {
		values, queue, err := s.Watch(keys[:1], keys[1:], command{"zrangebyscore", keys[1], "-inf", -1})
		if err != nil {
			return err
		}
		sharers, err := queue[0].StringSlice()
		if !redisnode.IsMarker(values[0]) || !slices.Contains(sharers, id) {
			return err
		}
		writes := []command{{"zrem", keys[1], id}, {"hdel", keys[2], id}, {"del", keys[0]}}
		if len(sharers) > 1 {
			writes = writes[:2]
		}
		broken, err = commit(s, false, writes...)
		return err
	})
	return broken, err
}

func (p plainStore) Close() error {
	p.Node.Close()
	return nil
}
