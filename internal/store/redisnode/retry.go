package redisnode

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// NotSentIfUnconnected applies driver.NotSent to a failure to get a connection. A client that
// hides its options may have failed so on a second try of its own.
func (n *Node) NotSentIfUnconnected(err error) error {
	if err == nil || n.hidesOptions() || !unconnected(err) {
		return err
	}
	return driver.NotSent(err)
}

func unconnected(err error) bool {
	failure, _ := errors.AsType[*net.OpError](err)
	return failure != nil && failure.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrPoolExhausted)
}

// unanswered is true of a failure that is not the server's own reply.
func unanswered(err error) bool {
	if err == nil {
		return false
	}
	_, replied := errors.AsType[redis.Error](err)
	return !replied && !errors.Is(err, errUnconfirmed)
}

// unsent is true of a failure to get a connection. go-redis heeds a cancellation only until it has one.
func unsent(err error) bool {
	return err != nil && (unconnected(err) || errors.Is(err, context.Canceled) || errors.Is(err, errNoSpare))
}

// RetryTransient repeats try while it fails without effect for a passing reason: the
// lock's slot is migrating, or a watched key changed.
func RetryTransient(ctx context.Context, try func() error) error {
	var start time.Time // of the first failure, so that a success reads no clock
	for {
		err := try()
		if err == nil {
			return nil
		}
		if start.IsZero() {
			start = time.Now()
		}
		migrating := redis.IsTryAgainError(err)
		transient := migrating || errors.Is(err, redis.TxFailedErr)
		if !transient || time.Since(start) > driver.CallTimeout*2/3 {
			return err
		}
		if migrating && !background.Sleep(ctx, 10*time.Millisecond) {
			return err
		}
	}
}
