package redisnode

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	pingAfter        = 5 * time.Second
	resubscribePause = 250 * time.Millisecond
	deniedPause      = time.Minute
)

// Subscription carries one client's signals. It connects on first need, so a
// client that never waits never pays for it.
type Subscription struct {
	node     *Node
	listener driver.Listener
	ctx      context.Context
	running  *background.Group
	start    sync.Once
	live     atomic.Bool
}

// Subscription returns one that is not yet connected.
func (n *Node) Subscription(listener driver.Listener) *Subscription {
	s := &Subscription{node: n, listener: listener}
	s.running, s.ctx = background.NewGroup()
	return s
}

// Ensure starts the subscription, and reports whether signals arrive by now.
// Whenever that changes, the listener is told to wake all its waiters.
func (s *Subscription) Ensure() (live bool) {
	s.start.Do(func() { s.running.Go(s.run) })
	return s.live.Load()
}

// Close ends the subscription and waits for its goroutine.
func (s *Subscription) Close() {
	s.running.Stop()
	awaitStopped(s.running)
}

func (s *Subscription) run() {
	for {
		pause := resubscribePause
		if denied(s.listen()) {
			pause = deniedPause // an ACL user without channels, most likely
		}
		if s.live.Swap(false) {
			s.listener.WakeAll()
		}
		if !background.Sleep(s.ctx, pause) {
			return
		}
	}
}

// listen serves one connection. It does its own health check, because the one
// in go-redis never waits for the pong.
func (s *Subscription) listen() error {
	primaries, err := s.node.Primaries(s.ctx)
	if err != nil {
		return err
	}
	server := primaries[rand.N(len(primaries))] // a cluster gives every message to every node
	pubsub := server.Subscribe(s.ctx, s.node.storedChannelPrefix()+s.listener.ID())
	defer func() { _ = pubsub.Close() }()
	defer context.AfterFunc(s.ctx, func() { _ = pubsub.Close() })()
	for pinged := false; ; {
		received, err := pubsub.ReceiveTimeout(s.ctx, pingAfter)
		if errors.Is(err, os.ErrDeadlineExceeded) && !pinged {
			err, pinged = pubsub.Ping(s.ctx), true
			if err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		pinged = false
		switch received := received.(type) {
		case *redis.Subscription:
			s.live.Store(true)
			s.listener.WakeAll() // anything published until now is lost
		case *redis.Message:
			if handOff, granted := parseHandOff(received.Payload); granted {
				s.listener.Granted(handOff)
			} else {
				s.listener.Wake(handOff.ID)
			}
		}
	}
}
