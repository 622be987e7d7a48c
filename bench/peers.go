package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
)

const (
	// peerTTL is the default of dibs.
	peerTTL = 15 * time.Second

	farAway = time.Millisecond
)

// lockFunc is one client. It waits for the lock on name, runs inside, and unlocks.
type lockFunc func(ctx context.Context, name string, inside func()) error

// contender is a lock under test.
type contender struct {
	name    string
	connect func(t rig.T) lockFunc // makes a client with connections of its own
}

func (c contender) ours() bool { return strings.HasPrefix(c.name, "dibs") }

// viaDibs is dibs with its default options, on a URL.
func viaDibs(name, url string) contender {
	return contender{name, func(t rig.T) lockFunc {
		locks := openDibs(t, url)
		return func(ctx context.Context, name string, inside func()) error {
			return locks.Do(ctx, name, func(context.Context) error {
				inside()
				return nil
			})
		}
	}}
}

func viaOnce(url string) contender {
	return contender{"dibs Once", func(t rig.T) lockFunc {
		locks, result := openDibs(t, url), make([]byte, 100)
		return func(ctx context.Context, key string, inside func()) error {
			_, err := locks.Once(ctx, key, time.Hour, func(context.Context) ([]byte, error) {
				inside()
				return result, nil
			})
			return err
		}
	}}
}

func openDibs(t rig.T, url string) *dibs.Client {
	locks, err := dibs.Open(background, url)
	check(t, err)
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

func againstPeers(w workload) func(rig.T, store) {
	return func(t rig.T, s store) {
		via := w.route(t, s)
		runContest(t, s, w, slices.Insert(s.peers(w, via), 0, viaDibs("dibs", via(s.url))))
	}
}

func onceAgainstDo(w workload) func(rig.T, store) {
	return func(t rig.T, s store) { runContest(t, s, w, []contender{viaOnce(s.url), viaDibs("dibs Do", s.url)}) }
}

func withOneNodeHung(w workload) func(rig.T, store) {
	return func(t rig.T, s store) {
		healthy := viaDibs("dibs, all healthy", s.url)
		hung := contender{"dibs", func(t rig.T) lockFunc {
			lock := healthy.connect(t)
			s.hangNode(t)
			return lock
		}}
		runContest(t, s, w, []contender{hung, healthy})
	}
}
