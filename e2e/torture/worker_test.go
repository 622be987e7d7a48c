//go:build unix

package torture

import (
	"context"
	"encoding/json"
	"errors"
	"math/bits"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/e2e/internal/history"
)

// workerVariable holds a workerConfig, and turns the test binary into a worker. That records to its standard
// output, and works until its standard input ends. Each line of the input names a neighbour to run.
const workerVariable = "DIBS_TORTURE_WORKER"

type workerConfig struct {
	Name   string
	Store  store
	Routes routes
	Data   string // the address of the Redis with the counters, which is never faulted
	Seed   uint64
	Spread int // the number of goroutines for the job spread

	// ChecksLosses is off in short runs, which share the machine with all stores and other tests.
	ChecksLosses bool

	// All goroutines of all workers start a job together, at each multiple of Pace after Origin. So they
	// contend without using up the machine.
	Pace   time.Duration
	Origin history.Time
}

// worker is one goroutine of a worker process.
type worker struct {
	workerConfig
	*rand.Rand
	locks  *dibs.Client
	data   *redis.Client
	record *history.Recorder
	ttl    time.Duration // for the job at hand
}

func work(text string) error {
	var b workerConfig
	if err := json.Unmarshal([]byte(text), &b); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var around neighbours
	go func() {
		around.follow(os.Stdin)
		stop()
	}()
	locks, query, err := b.Store.openSharing(ctx, b.Routes)
	for errors.Is(err, dibs.ErrUnavailable) && sleep(ctx, ttl/10) {
		locks, query, err = b.Store.openSharing(ctx, b.Routes)
	}
	if err != nil {
		return err
	}
	data := redis.NewClient(&redis.Options{Addr: b.Data})
	record := history.NewRecorder(os.Stdout)
	var goroutines sync.WaitGroup
	var load loadGauge
	goroutines.Go(func() { load.run(ctx, data) })
	goroutines.Go(func() { around.run(ctx, locks, query, record) })
	for i, job := range b.jobs() {
		w := &worker{b, rand.New(rand.NewPCG(b.Seed, uint64(i))), locks, data, record, ttl}
		goroutines.Go(func() {
			for sleep(ctx, b.untilBurst()) {
				w.ttl = ttl << load.doublings.Load()
				if w.ttl > ttl {
					record.Note("longer-ttl")
				}
				if b.Store.Slow {
					w.ttl = max(w.ttl, 4*ttl)
				}
				if b.Store.Forgets {
					w.ttl = min(w.ttl, recovery)
				}
				if err := job(w, ctx); w.noteOutcome(err) {
					sleep(ctx, w.upTo(ttl/10))
				}
			}
		})
	}
	goroutines.Wait()
	return locks.Close()
}

func (b workerConfig) untilBurst() time.Duration {
	if b.Pace == 0 {
		return 0
	}
	return b.Pace - history.Now().Sub(b.Origin)%b.Pace
}

// loadGauge lengthens the TTL while the machine is too overloaded for a transaction to fit into it, as an
// operator would. It times the server that gets no faults, so trouble in the store or in dibs cannot lengthen
// the TTL.
type loadGauge struct{ doublings atomic.Int32 }

func (p *loadGauge) run(ctx context.Context, data *redis.Client) {
	const tripsPerTTL, maxDoublings = 250, 4
	for trips := make([]time.Duration, 0, 10); sleep(ctx, ttl/3); trips = trips[max(0, len(trips)-8):] {
		sent := time.Now()
		data.Ping(ctx)
		trips = append(trips, time.Since(sent))
		usual := slices.Sorted(slices.Values(trips))[(len(trips)-1)/2]
		p.doublings.Store(int32(min(bits.Len64(uint64(usual*tripsPerTTL/ttl)), maxDoublings)))
	}
}

// noteOutcome counts how a job ended, and reports whether the store is in trouble.
func (w *worker) noteOutcome(err error) (trouble bool) {
	switch {
	case err == nil, errors.Is(err, errOnPurpose) && !errors.Is(err, dibs.ErrLost):
	case errors.Is(err, dibs.ErrLost):
		w.record.Note("lost")
	case errors.Is(err, dibs.ErrUnavailable):
		w.record.Note("unavailable")
		return true
	case errors.Is(err, dibs.ErrBusy):
		w.record.Note("busy")
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		w.record.Note("cancelled")
	default:
		w.record.Objectf("", "an error that no fault explains: %v", err)
		return true
	}
	return false
}

func (w *worker) oneIn(n int) bool { return w.IntN(n) == 0 }

func (w *worker) upTo(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d) + 1)) }

// sleep waits for pause, and reports whether ctx is still alive.
func sleep(ctx context.Context, pause time.Duration) bool {
	if pause > 0 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
