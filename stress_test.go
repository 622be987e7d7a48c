package dibs_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
)

var stressSeeds = flag.Uint64("stress-seeds", 18, "how many seeds TestStress runs")

const (
	stressClients = 3
	stressWorkers = 5 // of each client
	stressCalls   = 8 // of each worker
	stressPermits = 2
	longestTTL    = 20 * time.Second
	faultyFor     = 20 * time.Second
)

// TestStress has several clients do everything at once. A seed fixes what they
// draw, but not the order in which goroutines run. Every other seed has outages,
// and two in three close a client in the midst of its work.
func TestStress(t *testing.T) {
	t.Parallel()
	for seed := range *stressSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inBubble(t, func(f fixture) {
				s := &stress{
					fixture: f, seed: seed, faulty: seed%2 == 1,
					holders: map[*dibs.Lease]dibs.Mode{}, tokens: map[string]int64{},
					results: map[string]string{}, events: map[dibs.EventKind]int{},
				}
				s.run()
			})
		})
	}
}

type stress struct {
	fixture
	seed   uint64
	faulty bool

	mu      sync.Mutex
	holders map[*dibs.Lease]dibs.Mode
	tokens  map[string]int64  // the latest of each name
	results map[string]string // of each Once key
	events  map[dibs.EventKind]int
}

func (s *stress) run() {
	var workers sync.WaitGroup
	clients, links := make([]*dibs.Client, stressClients), make([]*faultyLink, stressClients)
	for i := range clients {
		clients[i], links[i] = s.faultyClient(uint64(i))
		for worker := range stressWorkers {
			d := newDice(s.seed, uint64(100*(i+1)+worker))
			workers.Go(func() {
				for range stressCalls {
					time.Sleep(d.upTo(200 * time.Millisecond))
					s.call(clients[i], d)
				}
			})
		}
	}
	closesEarly := s.seed%3 != 0
	if d := links[0].dice; closesEarly {
		workers.Go(func() {
			time.Sleep(d.upTo(8 * time.Second))
			ctx, cancel := context.WithTimeout(bg, d.upTo(time.Second))
			defer cancel()
			_ = clients[0].Shutdown(ctx) // Close gives the outcome
		})
	}
	s.finishes("the work", workers.Wait)
	time.Sleep(2 * driver.CallTimeout)

	for i, c := range clients {
		s.finishes("Close", func() { _ = c.Close() })
		if n := links[i].unreleased(); n > 0 && (i > 0 || !closesEarly) { // a closed client leaves lost leases to expire
			s.Errorf("G9: client %d never released %d claims", i, n)
		}
	}
	if s.faulty || closesEarly {
		time.Sleep(longestTTL)
	}
	inspector, _ := s.client()
	for status, err := range inspector.List(bg, "") {
		s.Errorf("G9: the store still has %+v (%v)", status, err)
	}
	synctest.Wait()
	if n := s.events; n[dibs.EventAcquired] == 0 || n[dibs.EventWaiting] != n[dibs.EventAcquired]+n[dibs.EventFailed] ||
		n[dibs.EventAcquired] != n[dibs.EventReleased]+n[dibs.EventLost] {
		s.Errorf("the events do not add up: %v", n)
	}
}

func (s *stress) faultyClient(stream uint64) (*dibs.Client, *faultyLink) {
	l := &faultyLink{dice: newDice(s.seed, stream), t: s.T, claims: map[string]*claimRecord{}}
	l.latency = time.Duration(l.below(3)) * 8 * time.Millisecond
	if s.faulty {
		l.faultsEnd = time.Now().Add(faultyFor)
	}
	return dibs.New(driver.NewBackend(func(listener driver.Listener) (_ driver.Driver, err error) {
		l.Listener = listener
		l.Driver, err = driver.Attach(s.backend, l)
		return l, err
	}), dibs.WithObserver(func(_ context.Context, event dibs.Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events[event.Kind]++
	})), l
}

func (s *stress) finishes(what string, work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
	case <-time.After(10 * time.Minute):
		s.Fatalf("%s is stuck", what)
	}
}

// call makes one random call, and checks its outcome.
func (s *stress) call(c *dibs.Client, d *dice) {
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	switch d.below(4) {
	case 0:
		time.AfterFunc(d.upTo(time.Second), cancel)
	case 1:
		ctx, cancel = context.WithTimeout(ctx, d.upTo(2*time.Second))
		defer cancel()
	default:
		ctx = bg
	}
	opts, mayLapse := randomOptions(d)
	mode, names := dibs.Exclusive, [][]string{{"a"}, {"a"}, {"a"}, {"b"}, {"c"}, {"b", "a"}, {"c", "b", "a"}}[d.below(7)]
	work := func(ctx context.Context) error {
		s.work(ctx, c, d, names, mode)
		return nil
	}

	var err error
	switch d.below(8) {
	case 0:
		err = s.once(ctx, c, d, opts)
	case 1, 2:
		mode = dibs.Shared
		err = c.DoAll(ctx, names, work, append(opts, dibs.WithShared())...)
	case 3:
		mode = dibs.Permit
		err = c.DoAll(ctx, names, work, append(opts, dibs.WithLimit(stressPermits))...)
	default:
		err = c.DoAll(ctx, names, work, opts...)
	}

	_, hasDeadline := ctx.Deadline()
	switch {
	case err == nil || errors.Is(err, dibs.ErrClosed):
	case errors.Is(err, dibs.ErrBusy) && errors.Is(err, dibs.ErrUnavailable):
		s.Errorf("both busy and unavailable: %v", err)
	case errors.Is(err, dibs.ErrLost):
		if !s.faulty && !mayLapse && !errors.Is(c.Ping(bg), dibs.ErrClosed) {
			s.Errorf("G10: with no fault: %v", err)
		}
	case errors.Is(err, dibs.ErrUnavailable):
		if !s.faulty && !hasDeadline {
			s.Errorf("with no fault: %v", err)
		}
	case !errors.Is(err, dibs.ErrBusy) && (ctx.Err() == nil || !errors.Is(err, ctx.Err())):
		s.Errorf("an error of no known kind: %v", err)
	}
}

// randomOptions mostly gives equal terms, which is when waiters share claims.
func randomOptions(d *dice) (opts []dibs.Option, mayLapse bool) {
	opts = append(opts, dibs.WithTTL([]time.Duration{300 * time.Millisecond, time.Second, time.Second, time.Second, longestTTL}[d.below(5)]))
	if d.oneIn(3) {
		opts = append(opts, dibs.WithWait(d.upTo(time.Second)))
	}
	switch d.below(10) {
	case 0:
		return append(opts, dibs.WithoutRenewal()), true
	case 1, 2:
		return append(opts, dibs.WithMaxHold(50*time.Millisecond)), true
	}
	return opts, false
}

func (s *stress) once(ctx context.Context, c *dibs.Client, d *dice, opts []dibs.Option) error {
	key := strconv.Itoa(d.below(4))
	result, err := c.Once(ctx, key, time.Hour, func(context.Context) ([]byte, error) {
		time.Sleep(d.upTo(500 * time.Millisecond))
		return []byte(strconv.Itoa(d.below(1 << 30))), nil
	}, opts...)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier, seen := s.results[key]; seen && earlier != string(result.Value) {
		s.Errorf("key %s has the results %s and %s", key, earlier, result.Value)
	}
	s.results[key] = string(result.Value)
	return nil
}

func (s *stress) work(ctx context.Context, c *dibs.Client, d *dice, names []string, mode dibs.Mode) {
	for _, name := range names {
		s.enter(dibs.FromContext(ctx, name), mode)
	}
	lease := dibs.FromContext(ctx, names[0])
	if d.oneIn(2) {
		time.Sleep(d.upTo(time.Second))
	}
	switch d.below(8) {
	case 0:
		_ = lease.Extend(ctx) // the checks hold whatever becomes of it
	case 1:
		if inner, err := c.TryAcquire(ctx, names[0]); err == nil {
			if valid(lease) && inner.Token() != lease.Token() {
				s.Errorf("G4: token %d within token %d", inner.Token(), lease.Token())
			}
			_ = inner.Release(ctx)
		}
	}
	if time.Now().After(lease.ValidUntil()) && ctx.Err() == nil {
		s.Error("G6: the work goes on after its lease")
	}
}

func valid(lease *dibs.Lease) bool { return time.Now().Before(lease.ValidUntil()) }

// enter checks a new lease against the others that are valid.
func (s *stress) enter(lease *dibs.Lease, mode dibs.Mode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !valid(lease) { // DoAll can lose one lock as it wins the last
		return
	}
	name, company := lease.Name(), 0
	for other, otherMode := range s.holders {
		if !valid(other) {
			delete(s.holders, other)
		} else if other.Name() == name {
			company++
			if mode != otherMode || mode == dibs.Exclusive || mode == dibs.Permit && company >= stressPermits {
				s.Errorf("G1: %q is held in %s mode beside %d in %s mode", name, mode, company, otherMode)
			}
		}
	}
	s.holders[lease] = mode
	if mode == dibs.Exclusive {
		if lease.Token() <= s.tokens[name] {
			s.Errorf("G7: %q has token %d after %d", name, lease.Token(), s.tokens[name])
		}
		s.tokens[name] = lease.Token()
	}
}
