package e2e

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

const (
	// shortTTL is short enough to wait out, and long enough for a loaded machine to renew.
	shortTTL = 3 * time.Second

	// ignoresTerm leaves a grandchild that only KILL ends, and itself exits 0 on TERM.
	ignoresTerm = `trap 'echo >termed; exit 0' TERM; sh -c 'trap "" TERM; echo $$ >worker; exec sleep 200' & wait`
)

func (w *world) startIgnoringTerm() (_ *process, worker int) {
	p := w.start("dibs", "run", "--ttl", shortTTL.String(), "job", "-c", ignoresTerm)
	return p, w.number("worker")
}

func TestACutOffCommandGetsTermAndThenKill(t *testing.T) { // G6
	t.Parallel()
	server := redisrig.Start(t)
	proxy := rig.NewProxy(t, server.Addr)
	w := newWorld(t, server.URL())
	w.env = append(w.env, "DIBS_URL=redis://"+proxy.Addr)
	p, worker := w.startIgnoringTerm()
	proxy.BlackHole()
	w.read("termed")
	w.hold("job")
	w.await(worker, dead)
	p.exits(76).says(`dibs: lock was lost: "job"`)
}

func TestACutOffCommandIsGoneBeforeTheNextHolderStarts(t *testing.T) { // G1, G6
	t.Parallel()
	server := redisrig.Start(t)
	proxy := rig.NewProxy(t, server.Addr)
	w := newWorld(t, server.URL())
	// The kill leads the expiry by a share of the TTL, which has to cover a loaded machine's delays.
	cutOff := w.start("dibs", "run", "--url", "redis://"+proxy.Addr, "--ttl", "12s", "job", "-c",
		`trap '' TERM; echo $$ >worker; while :; do echo old >>log; sleep 0.02; done`)
	w.read("worker")
	next := w.start("dibs", "run", "job", "-c",
		`read pid <worker; if kill -0 $pid 2>/dev/null; then echo "$pid is still there"; fi; echo next >>log`)
	w.awaitClaims("job", 1, 1)
	proxy.BlackHole()
	next.exits(0).says("")
	cutOff.exits(76)
	if before, after, _ := strings.Cut(w.read("log"), "next"); before == "" || after != "" {
		t.Errorf("the old holder wrote %d bytes before the next one started, and %q after", len(before), after)
	}
}

func TestABrokenLockEndsTheGroupAndExits76(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	p, worker := w.startIgnoringTerm()
	w.start("dibs", "break", "job", "--yes").exits(0).says("forced out")
	p.exits(76).says("was broken")
	w.read("termed")
	w.is(worker, dead)
}

func TestTheGroupDiesWhateverBefallsDibs(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		supervisor, renewer syscall.Signal
		status              int
	}{
		"killed":         {supervisor: syscall.SIGKILL, status: 137},
		"frozen":         {supervisor: syscall.SIGSTOP, status: 76},
		"renewer killed": {renewer: syscall.SIGKILL, status: 76},
		"renewer frozen": {renewer: syscall.SIGSTOP, status: 76},
		"both frozen":    {supervisor: syscall.SIGSTOP, renewer: syscall.SIGSTOP, status: 76},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "")
			p, worker := w.startIgnoringTerm()
			w.signal(w.renewerOf(p.pid()), c.renewer)
			w.signal(p.pid(), c.supervisor)
			w.await(worker, dead)
			w.signal(p.pid(), syscall.SIGCONT)
			p.exits(c.status)
			w.hold("job") // G2
		})
	}
}

func TestTheGroupDiesWhenBothProcessesAreKilledTogether(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	p := w.start("dibs", "run", "job", "-c", `trap 'echo >heard' USR1; sleep 200 & echo $! >worker; wait; wait`)
	worker := w.number("worker")
	w.signal(p.pid(), syscall.SIGUSR1) // once that is passed on, dibs has finished setting up
	w.read("heard")
	w.signal(p.pid(), syscall.SIGSTOP) // so that neither can act on the other's death
	w.await(p.pid(), stopped)
	w.signal(w.renewerOf(p.pid()), syscall.SIGKILL)
	w.signal(p.pid(), syscall.SIGKILL)
	w.await(worker, dead)
}

func TestAKilledDibsTakesTheGroupAlongLongBeforeTheLeaseEnds(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	// The kill comes as early as it can, perhaps before the renewer knows the group.
	w.start("dibs", "run", "--ttl", "1h", "job", "-c", `sleep 200 & echo $! >worker; kill -9 $PPID; wait`).exits(137)
	w.await(w.number("worker"), dead)
	w.awaitClaims("job", 1, 0)
}

func TestTheLockIsRenewedUntilASignalledCommandIsGone(t *testing.T) { // G5
	t.Parallel()
	w := newWorld(t, "")
	p := w.start("dibs", "run", "--ttl", shortTTL.String(), "job", "-c",
		`trap 'echo >termed; until [ -e go ]; do sleep 0.1; done; exit 7' TERM; sleep 200 & echo $! >worker; wait`)
	worker := w.number("worker")
	if holder := w.awaitClaims("job", 1, 0).Holders[0]; holder.PID != p.pid() || !strings.HasPrefix(holder.Label, "trap 'echo") {
		t.Errorf("the holder is %+v, want pid %d and the shell text as its label", holder, p.pid())
	}
	w.signal(w.renewerOf(p.pid()), syscall.SIGTERM) // as systemd does
	w.signal(p.pid(), syscall.SIGTERM)
	w.read("termed")
	time.Sleep(shortTTL)
	w.awaitClaims("job", 1, 0)
	w.is(worker, running)
	w.write("go", "")
	p.exits(7).says("")
	w.is(worker, dead)
	w.start("dibs", "run", "-n", "job", "true").exits(0)
}

func TestWhatAnInterruptedCommandLeavesIsEndedUnderTheLock(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	p, worker := w.startIgnoringTerm()
	w.signal(p.pid(), syscall.SIGTERM)
	p.exits(0).says("")
	w.is(worker, dead)
}

func TestWhatAFinishedCommandLeavesRunsOn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.start("dibs", "run", "job", "-c", `(until [ -e go ]; do sleep 0.05; done; echo >survived) &`).exits(0)
	w.awaitClaims("job", 0, 0)
	w.write("go", "")
	w.read("survived")
}

func TestASignalEndsTheWaitAndLeavesNoPlace(t *testing.T) { // G9
	t.Parallel()
	w := newWorld(t, "")
	w.hold("job")
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		p := w.start("dibs", "run", "job", "touch", "ran")
		w.awaitClaims("job", 1, 1)
		w.signal(p.pid(), sig)
		p.exits(128 + int(sig)).says("")
		if status, err := w.locks.Inspect(t.Context(), "job"); err != nil || len(status.Waiters) > 0 {
			t.Fatalf("after %v the lock is %+v, %v", sig, status, err)
		}
	}
	w.absent("ran")
}

func TestABurstOfSignalsLeavesNoPlaceEither(t *testing.T) { // G9
	t.Parallel()
	w := newWorld(t, "")
	w.hold("job")
	p := w.start("dibs", "run", "job", "true")
	w.awaitClaims("job", 1, 1)
	w.signal(p.pid(), syscall.SIGSTOP) // so that both arrive together
	w.await(p.pid(), stopped)
	w.signal(p.pid(), syscall.SIGTERM)
	w.signal(p.pid(), syscall.SIGHUP)
	w.signal(p.pid(), syscall.SIGCONT)
	_ = p.cmd.Wait()
	if status, err := w.locks.Inspect(t.Context(), "job"); err != nil || len(status.Waiters) > 0 {
		t.Fatalf("the lock is %+v, %v", status, err)
	}
}

func TestARepeatedSignalEndsTheWaitForASilentStore(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	proxy := rig.NewProxy(t, server.Addr)
	w := newWorld(t, server.URL())
	p := w.start("dibs", "once", "--url", "redis://"+proxy.Addr, "--for", "1h", "--ttl", "1h", "key", "-c",
		`echo $$ >worker; until [ -e go ]; do sleep 0.05; done`)
	worker := w.number("worker")
	proxy.BlackHole()
	w.write("go", "")
	w.await(worker, dead)
	rig.Eventually(w, "dibs stops trying to record the success", func() error {
		if stateOf(p.pid()) == dead {
			return nil
		}
		w.signal(p.pid(), syscall.SIGTERM)
		return errors.New("it is still running")
	})
	p.exits(143)
}

func TestAFrozenWaiterGivesUpItsTurnAndQueuesAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	first := w.hold("job")
	p := w.start("dibs", "run", "--ttl", shortTTL.String(), "job", "touch", "ran")
	w.awaitClaims("job", 1, 1)
	w.signal(p.pid(), syscall.SIGSTOP)
	w.release(first)
	second := w.hold("job")
	w.signal(p.pid(), syscall.SIGCONT)
	w.awaitClaims("job", 1, 1)
	w.absent("ran")
	w.release(second)
	p.exits(0).says("")
}

func TestANestedCommandEndsWithTheLockThatItReentered(t *testing.T) { // G4
	t.Parallel()
	w := newWorld(t, "")
	w.write("inner", `dibs run job -c 'echo $$ >worker; exec sleep 200'; echo $? >status`)
	outer := w.start("dibs", "run", "job", "-c", `sh inner & until [ -e go ]; do sleep 0.05; done`)
	worker := w.number("worker")
	w.write("go", "")
	outer.exits(0)
	if status := w.number("status"); status != 76 {
		t.Errorf("the nested dibs exited with %d", status)
	}
	w.is(worker, dead)
}

func TestOnceRunsAgainAfterALostRun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	p := w.start("dibs", "once", "--for", "1h", "--ttl", shortTTL.String(), "key", "-c", ignoresTerm)
	w.read("worker")
	w.start("dibs", "once", "--for", "1h", "-n", "key", "true").exits(75)
	w.start("dibs", "break", "--once", "key", "--yes").exits(0).says("forced out")
	p.exits(76)
	w.start("dibs", "once", "--for", "1h", "key", "echo", "again").exits(0).says("again")
}
