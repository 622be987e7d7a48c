//go:build unix

package torture

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs/e2e/internal/history"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// maxTimelines is the most timelines that are written for each kind of violation.
const maxTimelines = 5

// plan is the settings of a run.
type plan struct {
	seed     int
	workers  int
	spread   int
	pace     time.Duration
	duration time.Duration // 0 for each fault once
	holds    int           // the least number of acquisitions
	only     []string
	recovery time.Duration
	programs map[string]string // the workers of releases, by commit
}

func (p plan) long() bool { return p.duration > 0 }

// run is the torture of one target.
type run struct {
	plan
	target
	t       *testing.T
	name    string
	dir     string
	data    *redisrig.Server
	hosts   []*host
	origin  history.Time
	history history.History

	slowestRecovery time.Duration
}

func newRun(t *testing.T, name string, p plan) *run {
	r := &run{plan: p, t: t, name: name, target: targets[name](t), data: redisrig.Start(t), history: history.History{Keep: keep}}
	if r.Slow {
		r.spread = min(r.spread, 16)
	}
	r.Recovery = p.recovery
	var err error
	r.dir, err = os.MkdirTemp("", "dibs-torture-"+name+"-")
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("DIBS_TORTURE_SEED=%d DIBS_TORTURE_TARGETS=%s; the logs and timelines are in %s", p.seed, name, r.dir)
		} else {
			must(t, os.RemoveAll(r.dir))
		}
	})
	r.origin = history.Now()
	r.data.Must("MSET", hot, "0", slow, "0")
	program, err := os.Executable()
	must(t, err)
	for range p.workers {
		r.hosts = append(r.hosts, r.newHost(program))
	}
	if p.long() || name == alwaysMixed {
		for _, commit := range r.releases {
			r.hosts = append(r.hosts, r.newHost(p.programs[commit]))
		}
	}
	return r
}

func (r *run) torture() {
	for _, h := range r.hosts {
		h.start()
	}
	started := r.awaitProgress(hot, hotMixed)
	start := time.Now()
	if started {
		r.followSchedule(start.Add(r.duration))
	}
	elapsed := time.Since(start)

	// The floor is far below what an idle machine does, and a short run on a loaded one waits for it.
	minutes := int(r.duration.Minutes())
	least := history.Work{Holds: 200 + 300*minutes, Updates: 20 + 30*minutes, Replays: 5 + 10*minutes}
	if r.awaitProgress(contended...) {
		within(rig.Timeout, func() bool { return r.catchUp().Work().Covers(least) })
	}
	for _, h := range r.hosts {
		_ = h.stdin.Close()
	}
	for _, h := range r.hosts {
		h.finish()
	}
	r.history.Residue = r.emptied(r.t.Context())
	r.history.Counters = readCounters(r.t, r.data, hot, slow)
	found := r.history.Check(least)
	r.report(found)
	r.t.Log(r.summary(elapsed, found))
}

// followSchedule injects each fault once a round, in random order, until the first round is over and the time
// is up. Consecutive faults of different families are injected together: always in the first round, which has
// to be quick, and sometimes in later ones.
func (r *run) followSchedule(end time.Time) {
	type entry struct {
		fault
		family int
	}
	families := [][]fault{processFaults, r.faults, r.neighbours()}
	if len(r.servers) > 0 {
		families = append(families, networkFaults)
	}
	var schedule []entry
	for i, family := range families {
		for _, f := range family {
			if len(r.only) == 0 || slices.Contains(r.only, f.kind) {
				schedule = append(schedule, entry{f, i})
			}
		}
	}
	if len(schedule) == 0 {
		r.t.Fatalf("%s has none of the faults %v", r.name, r.only)
	}
	random := rand.New(rand.NewPCG(uint64(r.seed), 0))
	for round := 0; ; round++ {
		random.Shuffle(len(schedule), func(i, j int) { schedule[i], schedule[j] = schedule[j], schedule[i] })
		for i := 0; i < len(schedule); i++ {
			if round > 0 && time.Now().After(end) && len(r.history.Holds) >= r.holds {
				return
			}
			faults, length := []fault{schedule[i].fault}, ttl*5/4
			if i+1 < len(schedule) && schedule[i+1].family != schedule[i].family && (round == 0 || random.IntN(2) == 0) {
				i++
				faults = append(faults, schedule[i].fault)
			}
			if round > 0 { // up to twice the TTL that is in use
				length = time.Duration(2 * random.Float64() * float64(r.history.Holds[len(r.history.Holds)-1].TTL))
			}
			if r.long() && len(faults) == 1 && faults[0].harmless() { // or the last fault would excuse any loss
				length = 4 * ttl
			}
			if !r.injectAndRecover(faults, length, random.Uint64()) {
				return
			}
			if r.long() {
				time.Sleep(ttl) // so that the next fault finds no excuse in this one
			}
			if r.long() && r.Slow { // or it would do little but recover
				time.Sleep(15 * ttl)
			}
		}
	}
}

// injectAndRecover injects the faults, and reports whether every worker got going again afterwards.
func (r *run) injectAndRecover(faults []fault, length time.Duration, seed uint64) bool {
	start := time.Now()
	r.injectNested(faults, length, seed)
	healed := time.Now()
	recovered := r.awaitProgress(hot, hotMixed)
	r.slowestRecovery = max(r.slowestRecovery, time.Since(healed))
	r.t.Logf("%s: %v for %.1fs, then all worked within %.1fs", r.name, faults, healed.Sub(start).Seconds(), time.Since(healed).Seconds())
	return recovered
}

// injectNested nests the faults, and lets the innermost last for length.
func (r *run) injectNested(faults []fault, length time.Duration, seed uint64) {
	if len(faults) == 0 {
		time.Sleep(length)
		return
	}
	s := &injection{
		Rand: rand.New(rand.NewPCG(seed, uint64(len(faults)))), hosts: r.hosts,
		wait:  func() { r.injectNested(faults[1:], length, seed) },
		entry: history.Fault{Kind: faults[0].kind, Start: history.Now(), Harmless: faults[0].harmless()},
	}
	faults[0].inject(s)
	s.entry.End = history.Now()
	r.history.Faults = append(r.history.Faults, s.entry)
}

// awaitProgress waits until every worker has got each of these locks anew.
func (r *run) awaitProgress(names ...string) bool {
	since := history.Now()
	var stalls []history.Stall
	ok := within(2*rig.Timeout, func() bool {
		r.catchUp()
		stalls = nil
		for _, h := range r.hosts {
			for _, name := range names {
				if h.log.LastAcquired(name) < since {
					stalls = append(stalls, history.Stall{Worker: h.log.Worker, Name: name, Since: since, Until: history.Now()})
				}
			}
		}
		return len(stalls) == 0
	})
	r.history.Stalls = append(r.history.Stalls, stalls...)
	return ok
}

func (r *run) catchUp() *history.History {
	for _, h := range r.hosts {
		h.catchUp()
	}
	return &r.history
}

func readCounters(t *testing.T, data *redisrig.Server, names ...string) map[string]int64 {
	counters := map[string]int64{}
	for _, name := range names {
		var err error
		counters[name], err = strconv.ParseInt(data.Must("GET", name)[0], 10, 64)
		must(t, err)
	}
	return counters
}

func (r *run) report(found []history.Violation) {
	shown := map[history.Kind]int{}
	for _, v := range found {
		if v.VoidedBy != "" || shown[v.Kind] == maxTimelines {
			continue
		}
		shown[v.Kind]++
		path := filepath.Join(r.dir, fmt.Sprintf("%s-%d.txt", v.Kind, shown[v.Kind]))
		must(r.t, os.WriteFile(path, []byte(r.history.Timeline(v)), 0o600))
		r.t.Errorf("%v\n\tsee %s", v, path)
	}
}

func (r *run) summary(elapsed time.Duration, found []history.Violation) string {
	faults, violations, void := map[string]int{}, map[string]int{}, map[string]int{}
	for _, f := range r.history.Faults {
		faults[f.Kind]++
	}
	for _, v := range found {
		if v.VoidedBy == "" {
			violations[string(v.Kind)]++
		} else {
			void[string(v.Kind)+"@"+v.VoidedBy]++
		}
	}
	done := r.history.Work()
	return fmt.Sprintf("SUMMARY %s: seed=%d duration=%v acquisitions=%d updates=%d replays=%d slowest-recovery=%v | outcomes: %s | faults: %s | violations: %s | void: %s",
		r.name, r.seed, elapsed.Round(time.Second), done.Holds, done.Updates, done.Replays, r.slowestRecovery.Round(100*time.Millisecond),
		tally(r.history.Outcomes), tally(faults), tally(violations), tally(void))
}

func tally(counts map[string]int) string {
	if len(counts) == 0 {
		return "none"
	}
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s=%d", key, counts[key]))
	}
	return strings.Join(parts, " ")
}
