package e2e

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// sideBySide runs a test without dibs and under it. prefix goes before the command.
func sideBySide(t *testing.T, test func(w *world, prefix ...string)) {
	t.Parallel()
	for name, prefix := range map[string][]string{"without dibs": nil, "under dibs": {"dibs", "run", "job"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newWorld(t, ""), prefix...)
		})
	}
}

const (
	// helper serves its parent until that hangs up, as a Terraform provider does.
	helper = `echo >ready; read request <&3; echo created >>state`

	// master finishes its helper's work when it is told to end.
	master = `mkfifo requests; exec 3<>requests; trap 'echo >termed; until [ -e go ]; do sleep 0.05; done; echo finish >&3; wait; exit 3' TERM; sh helper & wait`
)

func (w *world) startMaster(prefix ...string) *process {
	w.write("helper", helper)
	p := w.start(append(slices.Clip(prefix), "sh", "-c", master)...)
	w.read("ready")
	return p
}

func (w *world) wantDrained(p *process, status int) {
	w.read("termed")
	w.write("go", "")
	p.exits(status)
	if w.read("state") != "created" {
		w.Errorf("the state is %q", w.read("state"))
	}
}

func TestTermLeavesACommandsHelpersToTheCommand(t *testing.T) {
	sideBySide(t, func(w *world, prefix ...string) {
		p := w.startMaster(prefix...)
		w.signal(p.pid(), syscall.SIGTERM)
		w.wantDrained(p, 3)
	})
}

func TestDibsEndsTheCommandBeforeItsHelpers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags []string
		end   func(*world)
	}{
		"broken":     {[]string{"--ttl", "18s", "--grace", "9s"}, func(w *world) { w.breakLock("job") }},
		"--max-hold": {[]string{"--ttl", "1h", "--max-hold", "9s", "--grace", "4s"}, func(*world) {}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "")
			p := w.startMaster(slices.Concat([]string{"dibs", "run"}, c.flags, []string{"job"})...)
			c.end(w)
			w.wantDrained(p, 76)
		})
	}
}

func TestEachSignalReachesTheCommandAloneAndOnce(t *testing.T) {
	sideBySide(t, func(w *world, prefix ...string) {
		signals := []syscall.Signal{
			unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGABRT,
			unix.SIGWINCH, unix.SIGTTIN, unix.SIGTTOU, unix.SIGTSTP, unix.SIGCONT, unix.SIGPWR, 40,
		}
		var numbers []string
		for _, sig := range signals {
			numbers = append(numbers, strconv.Itoa(int(sig)))
		}
		// The command and its child note each signal. The child has to stop ignoring INT and QUIT first.
		w.write("ear", `for n in `+strings.Join(numbers, " ")+`; do trap "echo $n >>$1.$n" $n; done
			if [ $1 = command ]; then env --default-signal sh ear child & fi
			echo >$1.ready; until [ -e go ]; do sleep 0.05; done; wait`)
		p := w.start(append(prefix, "sh", "ear", "command")...)
		w.read("child.ready")
		w.read("command.ready")
		for _, sig := range signals {
			w.signal(p.pid(), sig)
			w.read("command." + strconv.Itoa(int(sig)))
		}
		w.write("go", "")
		p.exits(0).says("")
		for _, number := range numbers {
			w.absent("child." + number)
			if w.read("command."+number) != number {
				w.Errorf("the command heard %q", w.read("command."+number))
			}
		}
	})
}

func TestAProgramBehindAWrapperHearsIntOnce(t *testing.T) {
	sideBySide(t, func(w *world, prefix ...string) {
		w.write("program", `trap 'echo int >>heard' INT; trap 'exit 0' USR1; echo $$ >program.pid; while :; do sleep 0.02; done`)
		// The wrapper delays passing the signal on, so that a second one could not merge with it.
		p := w.start(append(prefix, "sh", "-c", `trap 'sleep 0.3; kill -INT $child; sleep 0.3; kill -USR1 $child' INT
			env --default-signal sh program & child=$!; wait; wait`)...)
		w.read("program.pid")
		w.signal(p.pid(), syscall.SIGINT)
		p.exits(0)
		if w.read("heard") != "int" {
			w.Errorf("the program heard %q", w.read("heard"))
		}
	})
}

func TestWhatACommandLeavesAfterAnyRequestToEndGetsTerm(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM} {
		w := newWorld(t, "")
		w.write("worker", `trap 'echo term >>heard; exit' TERM; echo >ready; while :; do sleep 0.05; done`)
		p := w.start("dibs", "run", "job", "-c", `trap 'exit 4' HUP INT QUIT TERM; sh worker & wait`)
		w.read("ready")
		w.signal(p.pid(), sig)
		p.exits(4)
		if w.read("heard") != "term" {
			t.Errorf("after %v the worker heard %q", sig, w.read("heard"))
		}
	}
}

func TestAStandbyOutlastsSignalsThatAreMeantForItsCommand(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	active := w.hold("job")
	p := w.start("dibs", "run", "job", "echo", "took over")
	w.awaitClaims("job", 1, 1)
	for _, sig := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, 40} {
		w.signal(p.pid(), sig)
	}
	time.Sleep(300 * time.Millisecond) // gives dibs time to exit, if the signal wrongly ends it
	w.awaitClaims("job", 1, 1)
	w.release(active)
	p.exits(0).says("took over")
}

func TestARepeatedSignalEndsTheGraceOfWhatWasLeft(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	p := w.start("dibs", "run", "--ttl", "1h", "job", "-c", ignoresTerm)
	worker := w.number("worker")
	rig.Eventually(w, "the worker is killed", func() error {
		if stateOf(worker) == dead {
			return nil
		}
		w.signal(p.pid(), syscall.SIGTERM)
		return errors.New("it is still running")
	})
	p.exits(143)
}
