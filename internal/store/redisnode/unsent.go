package redisnode

import (
	"errors"
	"net"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
)

type notSent struct{ error }

func (e notSent) Unwrap() []error { return []error{e.error, driver.ErrNotSent} }

// NotSent makes err match driver.ErrNotSent, and keeps its text.
func NotSent(err error) error { return notSent{err} }

// NotSentIfUnconnected applies NotSent to a failure to get a connection. A client that
// hides its options may have failed so on a second try of its own.
func (n *Node) NotSentIfUnconnected(err error) error {
	if err == nil || n.hidesOptions() {
		return err
	}
	if unconnected(err) {
		return NotSent(err)
	}
	return err
}

func unconnected(err error) bool {
	failure, _ := errors.AsType[*net.OpError](err)
	return failure != nil && failure.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrPoolExhausted)
}
