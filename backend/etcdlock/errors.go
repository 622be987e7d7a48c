package etcdlock

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const leaderRetryPause = 25 * time.Millisecond

// withLeader repeats a request until it reaches a voting member that has a leader. Other members
// reject it without running it. A member with no leader would otherwise keep it waiting.
func withLeader[T any](ctx context.Context, send func(context.Context) (T, error)) (T, error) {
	ctx = clientv3.WithRequireLeader(ctx)
	var byLearner error
	for {
		result, err := send(ctx)
		switch {
		case fromLearner(err) && byLearner == nil: // the next member is likely to vote
			byLearner = err
		case fromLearner(err), errors.Is(err, rpctypes.ErrNoLeader):
			if !background.Sleep(ctx, leaderRetryPause) {
				return result, err
			}
		case byLearner != nil && errors.Is(err, context.DeadlineExceeded):
			return result, fmt.Errorf("%w, after %w", err, byLearner)
		default:
			return result, err
		}
	}
}

// fromLearner matches the error's text. etcd's client matches its code, which was different before
// 3.6.
func fromLearner(err error) bool {
	return err != nil && strings.Contains(err.Error(), rpctypes.ErrorDesc(rpctypes.ErrGRPCNotSupportedForLearner))
}

// mayHaveStored undoes driver.NotSent, for a request that followed one which stored something.
func mayHaveStored(err error) error {
	if notSent, ok := errors.AsType[driver.NotSentError](err); ok {
		return notSent.Cause
	}
	return err
}

// explain adds the likely cure to an error.
func (s *store) explain(err error) error {
	switch {
	case fromLearner(err):
		return fmt.Errorf("%w (no voting member among %s answered)", err, strings.Join(s.client.Endpoints(), ","))
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("etcd at %s did not answer in time: %w", strings.Join(s.client.Endpoints(), ","), err)
	case errors.Is(err, rpctypes.ErrUserEmpty):
		return fmt.Errorf("%w (etcd wants a user and a password)", err)
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		return fmt.Errorf("%w (the user needs a role with readwrite on the prefix %q)", err, s.keys)
	case errors.Is(err, rpctypes.ErrNoSpace):
		return fmt.Errorf("%w (%s)", err, spaceCure)
	case errors.Is(err, rpctypes.ErrTooManyOps):
		return fmt.Errorf("%w (dibs needs etcd's default --max-txn-ops of 128)", err)
	}
	return err
}
