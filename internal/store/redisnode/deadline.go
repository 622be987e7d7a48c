package redisnode

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// deadlines lets calls that begin close together share a deadline. A timer for each
// would cost a single caller a twentieth of its rate.
type deadlines struct {
	timeout, sharedFor time.Duration
	latest             atomic.Pointer[sharedDeadline]
}

type sharedDeadline struct {
	ctx    context.Context
	cancel context.CancelFunc // never called: it ends by itself
	made   time.Time
}

var (
	usual = deadlines{timeout: driver.CallTimeout, sharedFor: 100 * time.Millisecond}
	brief = deadlines{timeout: driver.BriefTimeout, sharedFor: driver.BriefTimeout / 5}
)

func (d *deadlines) next() context.Context {
	shared := d.latest.Load()
	if shared == nil || time.Since(shared.made) > d.sharedFor {
		shared = &sharedDeadline{made: time.Now()}
		shared.ctx, shared.cancel = context.WithTimeout(context.Background(), d.timeout)
		d.latest.Store(shared)
	}
	return shared.ctx
}

// bounded returns ctx with a deadline of driver.CallTimeout at most.
func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx != context.Background() {
		return context.WithTimeout(ctx, driver.CallTimeout)
	}
	return usual.next(), func() {}
}

// RunBriefly is Run within driver.BriefTimeout. It reports false, and sends nothing,
// where the client's timeouts are out of reach or the call would wait for replicas.
func (n *Node) RunBriefly(call *Call) (sent bool) {
	if n.Replicas > 0 || n.hidesOptions() {
		return false
	}
	n.run(brief.next(), []*Call{call})
	return true
}

// awaitStopped waits for the goroutines of a group that was stopped, but not for ever:
// a caller's client that has no timeouts may be asking a hung sentinel.
func awaitStopped(group *background.Group) {
	ctx, cancel := context.WithTimeout(context.Background(), driver.CallTimeout)
	defer cancel()
	_, _ = background.Abandonable(ctx, func() (struct{}, error) {
		group.Wait()
		return struct{}{}, nil
	})
}
