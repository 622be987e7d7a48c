package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/testkit/rig"
)

const untilGo = `echo $$ >worker; until [ -e go ]; do sleep 0.05; done; exit 7`

// setsid(1) forks and exits if the call would fail, as it does for a group's leader.
func TestTheCommandMayStartASession(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	p := w.start("dibs", "run", "job", "setsid", "sh", "-c", untilGo)
	w.read("worker")
	w.start("dibs", "run", "-n", "job", "true").exits(75)
	w.write("go", "")
	p.exits(7).says("")
}

// escapes names each way in which escapeScript's descendants leave the group. None of them ends on TERM.
var escapes = []string{"timeout", "session", "orphan", "bare", "unmarked", "nested"}

const escapeScript = `
timeout 200 sh escapee timeout &
setsid sh escapee session &
setsid -f sh escapee orphan
env -i PATH="$PATH" setsid -f sh escapee bare
setsid sh -c 'prlimit --locks=unlimited sh escapee unmarked; true' &
dibs run --ttl 1h other setsid -f -w sh escapee nested &
wait`

func (w *world) startEscaping(flags ...string) (_ *process, pids []int) {
	w.write("escapee", `trap "echo term >>$1.termed" TERM; echo $$ >$1; i=0; while [ $((i += 1)) -lt 1000 ]; do sleep 0.2; done 2>/dev/null`)
	p := w.start(slices.Concat([]string{"dibs", "run"}, flags, []string{"job", "-c", escapeScript})...)
	for _, name := range escapes {
		pids = append(pids, w.number(name))
	}
	return p, pids
}

func TestDescendantsThatLeftTheGroupAreEndedUnderTheLock(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		end    func(*world, *process)
		status int
	}{
		"TERM":   {func(w *world, p *process) { w.signal(p.pid(), syscall.SIGTERM) }, 143},
		"broken": {func(w *world, _ *process) { w.breakLock("job") }, 76},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "")
			p, pids := w.startEscaping("--ttl", "12s")
			c.end(w, p)
			p.exits(c.status)
			for i, pid := range pids {
				w.is(pid, dead)
				// timeout(1) repeats a signal itself.
				if heard := w.read(escapes[i] + ".termed"); heard != "term" && escapes[i] != "timeout" {
					t.Errorf("%s heard %q", escapes[i], heard)
				}
			}
		})
	}
}

func TestWhatAScriptWaitedForInAnotherGroupIsEndedAfterIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.write("work", `echo $$ >$1; exec sleep 200`)
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		p := w.start("dibs", "run", "job", "-c", "timeout 200 sh work "+sig.String()+"; true")
		worker := w.number(sig.String())
		w.signal(p.pid(), sig)
		p.exits(128 + int(sig))
		w.is(worker, dead)
	}
}

func TestDescendantsThatLeftTheGroupDieWithDibs(t *testing.T) {
	t.Parallel()
	for name, victim := range map[string]func(*world, *process) int{
		"supervisor": func(_ *world, p *process) int { return p.pid() },
		"renewer":    func(w *world, p *process) int { return w.renewerOf(p.pid()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "")
			p, pids := w.startEscaping("--ttl", "1h")
			neighbour := w.start("dibs", "run", "apart", "setsid", "sh", "-c", untilGo)
			w.read("worker")
			w.signal(victim(w, p), syscall.SIGKILL)
			for _, pid := range pids {
				w.await(pid, dead)
			}
			w.write("go", "")
			neighbour.exits(7)
		})
	}
}

func TestTheCommandsOwnGroupDiesWhenBothProcessesAreKilledTogether(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	p := w.start("dibs", "run", "job", "setsid", "sh", "-c", `trap 'echo >heard' USR1; sleep 200 & echo $! >worker; wait; wait`)
	worker := w.number("worker")
	w.signal(p.pid(), syscall.SIGUSR1)
	w.read("heard")
	w.signal(p.pid(), syscall.SIGSTOP)
	w.await(p.pid(), stopped)
	w.signal(w.renewerOf(p.pid()), syscall.SIGKILL)
	w.signal(p.pid(), syscall.SIGKILL)
	w.await(worker, dead)
}

func TestADaemonThatAFinishedCommandLeavesRunsOn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.start("dibs", "run", "job", "setsid", "-f", "sh", "-c", `until [ -e go ]; do sleep 0.05; done; echo >survived`).exits(0)
	w.write("go", "")
	w.read("survived")
}

// A shell makes such a child for: dibs run ... > >(tee log)
func TestAChildThatDibsInheritedIsNotTheCommands(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.write("logger", `until [ -e go ]; do sleep 0.05; done; echo >survived`)
	p := w.start("sh", "-c", `sh logger & exec dibs run job -c 'echo >ready; exec sleep 200'`)
	w.read("ready")
	w.signal(p.pid(), syscall.SIGTERM)
	p.exits(143)
	w.write("go", "")
	w.read("survived")
}

func TestACommandInAGroupOfItsOwnKeepsTheTerminal(t *testing.T) {
	for name, line := range map[string]string{
		"alone":         `dibs run job timeout 200 sh ask`,
		"in a pipeline": `dibs run job timeout 200 sh ask | cat`,
		"late":          `dibs run job -c 'sleep 1; exec timeout 200 sh ask'`,
	} {
		t.Run(name, func(t *testing.T) {
			c := interactive(t)
			c.write("ask", promptScript)
			c.enter(line)
			c.expect(`password\?`)
			c.press(ctrlZ)
			c.prompt(148)
			c.enter("fg")
			c.await(c.number("pid"), running)
			c.enter("sesame")
			c.expect("got sesame")
			c.prompt(0)
		})
	}
}

// Whether the command leaves its group before dibs has a monitor there is a race, so many run at once.
func TestACommandThatLeavesItsGroupAtOnceGetsTheTerminal(t *testing.T) {
	for i := range 64 {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			c := interactive(t)
			c.write("ask", promptScript)
			c.enter(`dibs run job timeout 200 sh ask | cat`)
			c.expect(`password\?`)
			c.enter("sesame")
			c.prompt(0)
		})
	}
}

func TestCtrlCEndsWhatLeftTheGroup(t *testing.T) {
	for name, command := range map[string]string{
		"timeout":  `timeout 200 sh work`,
		"setsid":   `setsid sh work`,
		"a script": `-c 'timeout 200 sh work & wait'`,
	} {
		t.Run(name, func(t *testing.T) {
			c := interactive(t)
			c.write("work", `echo $$ >worker; exec sleep 200`)
			c.enter("dibs run job " + command)
			worker := c.number("worker")
			time.Sleep(300 * time.Millisecond) // past the instant in which the terminal is between groups
			c.press(ctrlC)
			c.prompt(130)
			c.is(worker, dead)
		})
	}
}

func TestAnInteractiveShellRunsUnderTheLock(t *testing.T) {
	for name, shell := range map[string]string{"sh": "sh -i", "bash": "bash --norc --noediting -i"} {
		t.Run(name, func(t *testing.T) {
			c := interactive(t)
			c.write("ask", promptScript)
			c.enter(`sh -c 'PS1=inner% dibs run job ` + shell + `; echo "left with $?"; . ./ask'`)
			c.expect("\ninner%")
			c.enter("sh ask")
			c.expect(`password\?`)
			c.enter("sesame")
			c.expect(`got sesame\s+inner%`)
			c.enter("exit 3")
			c.expect(`left with 3\s+password\?`)
			c.enter("again")
			c.expect("got again")
			c.prompt(0)
		})
	}
}

// The root has no /proc, /dev or shell: only dibs and the libraries that it loads.
func TestRunInABareChroot(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	self := rig.Need(t, "dibs")
	libraries, _ := w.command(t.Context(), "ldd", self).Output() // fails for a static program
	copies := map[string]string{"/bin/dibs": self}
	for word := range strings.FieldsSeq(string(libraries)) {
		if filepath.IsAbs(word) {
			copies[word] = word
		}
	}
	for to, from := range copies {
		data, err := os.ReadFile(from)
		if err == nil {
			_ = os.MkdirAll(filepath.Dir(w.dir+to), 0o755)
			err = os.WriteFile(w.dir+to, data, 0o755)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	enter := []string{"unshare", "--root", w.dir}
	if os.Geteuid() != 0 {
		enter = append(enter, "--map-root-user")
	}
	w.env = append(w.env, "PATH=/bin", "DIBS_URL=sqlite:/locks.db")
	if output, err := w.command(t.Context(), append(enter, "dibs", "--version")...).CombinedOutput(); err != nil {
		rig.Missing(t, "the right to enter a chroot ("+string(output)+")")
	}
	for _, call := range []string{"dibs", "bin/dibs"} {
		w.start(append(enter, call, "run", "job", "dibs", "show", "job")...).exits(0).says("holding")
	}
}
