package redisnode

import (
	"sync/atomic"
	"time"
)

// askAgainAfter is how long a command that failed is taken to be denied.
const askAgainAfter = time.Minute

// optional is a command that a server may deny, and on which a proxy may hang up.
type optional struct {
	worked   atomic.Bool
	failedAt atomic.Pointer[time.Time]
}

// try calls send, unless that has failed lately.
func (o *optional) try(send func() error) {
	if failedAt := o.failedAt.Load(); failedAt != nil && time.Since(*failedAt) < askAgainAfter {
		return
	}
	err := send()
	if err != nil {
		o.failedAt.Store(new(time.Now()))
	}
	o.worked.Store(err == nil)
}
