package redisnode

import (
	"errors"
	"net"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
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
