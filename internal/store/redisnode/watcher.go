package redisnode

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	// A client that holds a lock dials often, and any other seldom.
	redialHolding = 10 * time.Millisecond
	redialIdle    = time.Second

	// holdingFor is how long after a CheckIncarnation a client is taken to hold a lock.
	holdingFor = driver.CallTimeout + 2*time.Second
)

// watcher keeps an idle connection to a primary. When that breaks it dials until the
// server is back, so that holders are there before any new process.
type watcher struct {
	ctx         context.Context
	stop        context.CancelFunc
	start       sync.Once
	disconnects atomic.Int64

	mu        sync.Mutex
	down      error // why there is no connection
	askedAt   time.Time
	allowedAt time.Time
}

// watch starts a shard's watcher. While the watcher cannot connect, watch returns the cause
// to all but one caller a second, so that they do not dial. Many failed dials would make
// the caller's pool stop dialing for a second.
func (r *Recovery) watch(s *shard) error {
	w := &s.watcher
	w.start.Do(func() { r.watchers.Go(func() { r.keepWatch(s) }) })
	w.mu.Lock()
	defer w.mu.Unlock()
	w.askedAt = time.Now()
	if w.down != nil && time.Since(w.allowedAt) < redialIdle {
		return w.down
	}
	w.allowedAt = w.askedAt
	return nil
}

// set records the state of the connection, and reports whether it came or went.
func (w *watcher) set(down error) (changed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	changed = (down == nil) != (w.down == nil)
	w.down = down
	return changed
}

func (w *watcher) pause() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.askedAt) < holdingFor {
		return redialHolding
	}
	return redialIdle
}

func (r *Recovery) keepWatch(s *shard) {
	w, c := &s.watcher, r.node.cluster
	tell := func() {
		if w.ctx.Err() == nil {
			r.listener.Disconnected()
		}
	}
	for {
		primary, connected := r.node.server, false
		if c != nil {
			primary = c.server(s.addr)
		}
		err := idle(w.ctx, primary, func() {
			connected = true
			if w.set(nil) {
				primary.forRenewals.drop() // after many failures go-redis may not dial for a second
				tell()
			}
		})
		if connected {
			w.disconnects.Add(1)
		}
		if w.set(err) {
			tell()
		}
		if c != nil && w.pause() == redialHolding {
			c.reload()
		}
		if !background.Sleep(w.ctx, w.pause()) {
			return
		}
	}
}

// idle serves one connection, and calls answered whenever the server does. It is a
// subscription to nothing, which go-redis dials apart from its pool and that pool's back-off.
func idle(ctx context.Context, primary *server, answered func()) error {
	conn := primary.shared.Subscribe(ctx)
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for {
		if err := conn.Ping(ctx); err != nil {
			return err
		}
		if _, err := conn.ReceiveTimeout(ctx, driver.CallTimeout); unanswered(err) { // a refusal is an answer too
			return err
		}
		answered()
		if _, err := conn.ReceiveTimeout(ctx, pingAfter); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}
