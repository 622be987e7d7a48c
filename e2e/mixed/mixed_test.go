package mixed

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/e2e/mixed/peer"
	"github.com/dibs/dibs/internal/testkit/released"
	"github.com/dibs/dibs/internal/testkit/rig"
)

func TestG12_ReleasesShareAStore(t *testing.T) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "kubeconfig")) // before the releases start
	checkout := startCheckout(t)
	var releases []version
	for _, commit := range released.Commits {
		releases = append(releases, startRelease(t, commit))
	}
	for name, start := range servers {
		t.Run(name, func(t *testing.T) {
			if name != "kubernetes" { // an API server needs both cores of a small machine
				t.Parallel()
			}
			for i, s := range start(t) {
				for _, release := range releases {
					if s.notInFirst && release.isFirst() {
						continue
					}
					t.Run(s.name+"/made-by-"+release.name, func(t *testing.T) { share(t, s, release, checkout) })
					t.Run(s.name+"/joined-by-"+release.name, func(t *testing.T) { share(t, s, checkout, release) })
					if !s.noShared {
						t.Run(s.name+"/fleet-beside-"+release.name, func(t *testing.T) { checkFleetBeside(t, s, release) })
					}
					if s.restart != nil { // on a server of its own, since a restart would hold up the other tests
						t.Run(s.name+"/recovery-beside-"+release.name, func(t *testing.T) { checkRecoveryWithRelease(t, start(t)[i], checkout, release) })
					}
					if s.ticketsAreNew {
						t.Run(s.name+"/tickets-beside-"+release.name, func(t *testing.T) { checkTicketsBeside(t, s, checkout, release) })
					}
					if release.isFirst() {
						t.Run(s.name+"/jobs-beside-"+release.name, func(t *testing.T) { checkJobsWithFirst(t, s, release) })
					}
				}
			}
		})
	}
}

// fixture is one store with two clients of each of two versions.
type fixture struct {
	store
	a, a2, b, b2 client
	lock         string // a name that no other check uses
}

func (s fixture) clients() []client { return []client{s.a, s.b, s.a2, s.b2} }

// share has maker set up a store, and runs each check both ways on it.
func share(t *testing.T, s store, maker, joiner version) {
	url := s.urlOf(t, "m"+maker.name+"_"+joiner.name)
	made := maker.open(t, url)
	first := made.acquire(t, peer.Args{Name: "first"})
	must(t, first.release())
	made.must(t, "Once", peer.Args{Name: "first", Wait: rig.Timeout})

	joined := joiner.open(t, url)
	joined.acquire(t, peer.Args{Name: "first"}).wantAfter(t, first)
	for _, c := range []client{made, joined} {
		c.wantListed(t, "first")
	}
	made2, joined2 := maker.open(t, url), joiner.open(t, url)
	checks := maps.Clone(lockChecks)
	if !maker.isFirst() && !joiner.isFirst() {
		maps.Copy(checks, periodChecks)
		if !s.noTickets && !s.ticketsAreNew {
			maps.Copy(checks, ticketChecks)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		for _, way := range []fixture{{store: s, a: made, a2: made2, b: joined, b2: joined2}, {store: s, a: joined, a2: joined2, b: made, b2: made2}} {
			// Each store escapes some of these characters, and releases have to agree on how.
			way.lock = name + " " + way.a.name + `/%*\库`
			if way.a == made {
				way.lock += "{tag}"
			}
			t.Run(name+"/"+way.a.name+"-first", func(t *testing.T) { checks[name](t, way) })
		}
	}
}

var lockChecks = map[string]func(*testing.T, fixture){
	"G1_AHolderExcludesEveryMode": func(t *testing.T, s fixture) {
		holder := s.a.acquire(t, peer.Args{Name: s.lock})
		s.b.wantBusy(t, peer.Args{Name: s.lock})
		if !s.noShared {
			s.b.wantBusy(t, peer.Args{Name: s.lock, Shared: true})
		}
		if !s.noPermits {
			s.b.wantBusy(t, peer.Args{Name: s.lock, Limit: 2})
		}
		holder.wantValid(t)
		must(t, holder.release())
		s.b.acquire(t, peer.Args{Name: s.lock}).wantAfter(t, holder)
	},

	"G1_ReadersAndPermitsAreShared": func(t *testing.T, s fixture) {
		var modes []peer.Args
		if !s.noShared {
			modes = append(modes, peer.Args{Name: s.lock, Shared: true})
		}
		if !s.noPermits {
			modes = append(modes, peer.Args{Name: s.lock, Limit: 2})
		}
		for _, mode := range modes {
			holders := []lease{s.a.acquire(t, mode), s.b.acquire(t, mode)}
			if mode.Limit > 0 {
				s.a2.wantBusy(t, mode)
				s.b2.wantBusy(t, mode)
			}
			for _, holder := range holders {
				s.a2.wantBusy(t, peer.Args{Name: s.lock})
				s.b2.wantBusy(t, peer.Args{Name: s.lock})
				holder.wantValid(t)
				must(t, holder.release())
			}
		}
		must(t, s.b.acquire(t, peer.Args{Name: s.lock}).release())
	},

	"G8_TheLockIsHandedOverInOrder": func(t *testing.T, s fixture) {
		holder := s.a.acquire(t, peer.Args{Name: s.lock})
		waiters := []client{s.b, s.a2, s.b2}
		if s.unordered {
			waiters = waiters[:1]
		}
		var queue []<-chan lease
		for i, c := range waiters {
			queue = append(queue, c.start(t, peer.Args{Name: s.lock, Wait: rig.Timeout, Label: strconv.Itoa(i)}))
			if s.unordered {
				time.Sleep(50 * time.Millisecond) // the store may not show that it waits
				break
			}
			for _, observer := range []client{s.a, s.b} {
				rig.Eventually(t, observer.name+" sees the waiter", func() error {
					if seen := observer.inspect(t, s.lock).Waiters; len(seen) != i+1 || seen[i].Label != strconv.Itoa(i) {
						return fmt.Errorf("the waiters are %+v", seen)
					}
					return nil
				})
			}
		}
		for _, pending := range queue {
			if len(pending) > 0 {
				t.Fatalf("a wait ended before the release, with %+v", <-pending)
			}
			must(t, holder.release())
			next := granted(t, pending)
			next.wantAfter(t, holder)
			next.wantValid(t)
			holder = next
		}
	},

	"G1_G7_TokensRiseUnderContention": func(t *testing.T, s fixture) {
		var inside, lastToken atomic.Int64
		together(t, s.clients(), func(c client) error {
			for range 5 {
				held, err := c.call("Acquire", peer.Args{Name: s.lock, Wait: rig.Timeout})
				if err != nil {
					return err
				}
				if holders, last := inside.Add(1), lastToken.Swap(held.Token); holders > 1 || held.Token <= last {
					err = fmt.Errorf("%d holders, and token %d after %d", holders, held.Token, last)
				}
				time.Sleep(time.Millisecond)
				inside.Add(-1)
				if err = errors.Join(err, lease{client: c, Result: held}.release()); err != nil {
					return err
				}
			}
			return nil
		})
	},

	"AHolderIsSeenAndBroken": func(t *testing.T, s fixture) {
		victim := s.a.acquire(t, peer.Args{Name: s.lock, Label: `it's "全部"`})
		own := s.a.inspect(t, s.lock).Holders
		listed := s.b.must(t, "List", peer.Args{Name: s.lock}).Statuses
		if len(own) != 1 || own[0].Token != victim.Token || own[0].Label != `it's "全部"` || len(listed) != 1 {
			t.Fatalf("the holder sees %+v, and the other lists %+v", own, listed)
		}
		for _, seen := range []dibs.Status{listed[0], s.b.inspect(t, s.lock)} {
			if !slices.EqualFunc(seen.Holders, own, sameClaim) || seen.Name != s.lock {
				t.Fatalf("%s sees %+v, want %+v", s.b.name, seen, own)
			}
		}
		if !s.b.must(t, "Break", peer.Args{Name: s.lock, HolderID: own[0].ID}).Broken {
			t.Fatal("the holder was not broken")
		}
		successor := s.b.acquire(t, peer.Args{Name: s.lock})
		successor.wantAfter(t, victim)
		if err := victim.release(); !errors.Is(err, peer.ErrLost) {
			t.Fatalf("the broken holder's release gave %v", err)
		}
		successor.wantValid(t)
	},

	"Once_RecordsAreReplayed": func(t *testing.T, s fixture) {
		for i, value := range [][]byte{nil, []byte("paid"), bytes.Repeat([]byte{0, 0xff, '\'', ' '}, 16<<10)} {
			key := s.lock + strconv.Itoa(i)
			ran := s.a.must(t, "Once", peer.Args{Name: key, Value: value, Wait: rig.Timeout}).Once
			again := s.b.must(t, "Once", peer.Args{Name: key, Value: []byte("again"), Wait: rig.Timeout}).Once
			if ran.Replayed || !again.Replayed || !bytes.Equal(again.Value, value) {
				t.Fatalf("%.20q (replayed: %v) came back as %.20q (%v)", value, ran.Replayed, again.Value, again.Replayed)
			}
		}
	},

	"Once_DuplicatesRunOnce": func(t *testing.T, s fixture) {
		var runs atomic.Int64
		together(t, s.clients(), func(c client) error {
			result, err := c.call("Once", peer.Args{Name: s.lock, Work: 30 * time.Millisecond, Wait: rig.Timeout})
			if !result.Once.Replayed {
				runs.Add(1)
			}
			return err
		})
		if runs.Load() != 1 {
			t.Fatalf("the work ran %d times", runs.Load())
		}
	},
}

func sameClaim(a, b dibs.Claim) bool {
	a.Age, a.Remaining = b.Age, b.Remaining
	return a == b
}

func together(t *testing.T, clients []client, work func(client) error) {
	var all sync.WaitGroup
	for _, c := range clients {
		all.Go(func() {
			if err := work(c); err != nil {
				t.Errorf("%s: %v", c.name, err)
			}
		})
	}
	all.Wait()
}
