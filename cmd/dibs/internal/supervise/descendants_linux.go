package supervise

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Parent pids identify the command's descendants only while the supervisor lives to adopt orphans. So
// descendants also inherit a tag: a huge random value for the limit on file locks, which Linux does not
// enforce. Unlike an environment variable, it survives env -i and a program that rewrites its title.
const tagBit = 1 << 62

func isTag(limit uint64) bool { return limit>>62 == 1 }

// tagDescendants gives this process a new tag, which its descendants inherit in place of an enclosing dibs's.
func tagDescendants() {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &limit) == nil {
		limit.Cur = tagBit | rand.Uint64N(tagBit)
		_ = unix.Setrlimit(unix.RLIMIT_LOCKS, &limit)
	}
}

// finder finds the command's descendants in /proc. The zero value finds none.
type finder struct {
	supervisor, renewer int
	tag                 uint64
	since               uint64 // when the renewer started; the supervisor's older children predate its exec, and are not the command's
}

func newFinder(supervisor, renewer int) finder {
	// /proc may be missing, or show the pids of another namespace.
	self, _ := os.Readlink("/proc/self")
	p, ok := readProcess(renewer)
	if !ok || self != strconv.Itoa(os.Getpid()) {
		return finder{}
	}
	return finder{supervisor: supervisor, renewer: renewer, tag: tagOf(renewer), since: p.started}
}

// escaped returns the living descendants that are outside the groups of t, parents first.
func (f finder) escaped(t *tree, within scope) (pids []int) {
	if f.renewer == 0 {
		return nil
	}
	var found []process
	children := map[int][]process{}
	for _, p := range f.candidates() {
		tagged := p.tag != 0 && p.tag == f.tag
		adopted := p.parent == f.supervisor && p.started > f.since
		if tagged || adopted || p.pid == int(t.own) {
			found = append(found, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(found); i++ {
		p := found[i]
		if nested := p.tag != 0 && p.tag != f.tag; !nested || within == throughNested {
			found = append(found, children[p.pid]...)
		}
		if !p.dead && p.group != t.first && p.group != t.own {
			pids = append(pids, p.pid)
		}
	}
	return pids
}

// candidates returns the processes that started no earlier than the renewer, oldest first.
func (f finder) candidates() (all []process) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == f.supervisor || pid == f.renewer {
			continue
		}
		if p, ok := readProcess(pid); ok && p.started >= f.since {
			p.tag = tagOf(pid)
			all = append(all, p)
		}
	}
	slices.SortFunc(all, func(a, b process) int { return cmp.Compare(a.started, b.started) })
	return all
}

type process struct {
	pid, parent int
	group       processGroup
	started     uint64 // in clock ticks
	tag         uint64 // 0 for none
	dead        bool
}

func readProcess(pid int) (_ process, ok bool) {
	// The fields after the program's name, which may hold anything: see proc_pid_stat(5).
	const state, parent, group, threads, started = 0, 1, 2, 17, 19
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= started {
		return process{}, false
	}
	number := func(field int) uint64 {
		n, _ := strconv.ParseUint(fields[field], 10, 64)
		return n
	}
	return process{
		pid: pid, parent: int(number(parent)), group: processGroup(number(group)), started: number(started),
		dead: fields[state] == "Z" && number(threads) <= 1, // other threads can outlive the first
	}, true
}

func tagOf(pid int) uint64 {
	limits, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/limits")
	_, rest, _ := strings.Cut(string(limits), "Max file locks")
	soft, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	if limit, _ := strconv.ParseUint(soft, 10, 64); isTag(limit) {
		return limit
	}
	return 0
}
