package zklock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/semaphore"

	"github.com/dibs/dibs/backend/zklock/internal/zksession"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

var errNoAnswer = noAnswerIn(driver.CallTimeout)

func noAnswerIn(d time.Duration) error { return fmt.Errorf("no answer from ZooKeeper in %v", d) }

// call runs work once limit, which may be nil, allows. It returns when ctx ends or after CallTimeout.
func call[T any](ctx context.Context, s *store, limit *semaphore.Weighted, work func(context.Context) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, driver.CallTimeout, errNoAnswer)
	defer cancel()
	if limit == nil {
		return run(ctx, s, work, func() {})
	}
	if limit.Acquire(ctx, 1) != nil {
		return none, context.Cause(ctx)
	}
	return run(ctx, s, work, func() { limit.Release(1) })
}

// run gives work a goroutine of its own, so as to return when ctx ends even if work
// is stuck in the client library, which takes no contexts. It calls after only when
// work is over, so stuck work still counts toward its limit and cannot pile up.
func run[T any](ctx context.Context, s *store, work func(context.Context) (T, error), after func()) (none T, _ error) {
	var result T
	done := make(chan error, 1)
	started := s.background.Go(func() {
		var err error
		result, err = work(ctx)
		after()
		done <- err
	})
	if !started {
		after()
		return none, zksession.ErrClosed
	}
	select {
	case err := <-done:
		return result, s.explain(err)
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// explain names the cause of a server's refusal, and its cure.
func (s *store) explain(err error) error {
	switch {
	case errors.Is(err, zk.ErrNoAuth):
		return fmt.Errorf("an ACL on, above or under %s denies access: check the user and password, and as dibs cannot use SASL, that the ACL has a digest entry for it: %w", s.root, err)
	case zksession.LocalSession.Matches(err):
		return driver.Unsupportedf("the server's sessions are local, and cannot hold locks: set localSessionsUpgradingEnabled=true")
	case zksession.QuotaExceeded.Matches(err):
		return fmt.Errorf("a hard quota on or above %s is used up: raise it with setquota", s.root)
	case zksession.Throttled.Matches(err):
		return errors.New("the server is overloaded, and dropped the request")
	}
	return err
}

// callOn is call for requests that can be repeated from the start.
func callOn[T any](ctx context.Context, s *store, conn *session, limit *semaphore.Weighted, requests func(context.Context) (T, error)) (T, error) {
	return call(ctx, s, limit, func(ctx context.Context) (result T, err error) {
		err = conn.Do(ctx, func() (err error) {
			result, err = requests(ctx)
			return err
		})
		return result, err
	})
}

// query is callOn for requests that can go through any session.
func query[T any](ctx context.Context, s *store, requests func(*session) (T, error)) (none T, _ error) {
	conn, err := s.borrow()
	if err != nil {
		return none, err
	}
	defer s.giveBack(conn)
	return callOn(ctx, s, conn, conn.queries, func(context.Context) (T, error) { return requests(conn) })
}

// maxInFlight bounds the reads that one call has outstanding, well below the
// 1,000 at which a server throttles all its clients.
const maxInFlight = 128

// inParallel runs work for each index below n, and stops at a failure.
func inParallel(n int, work func(i int) error) error {
	return background.TryEach(n, maxInFlight, work)
}
