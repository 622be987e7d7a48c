package e2e

import (
	"slices"
	"syscall"
	"testing"
)

// With this TTL nothing but the limit can end a command.
var limited = []string{"--ttl", "1h", "--max-hold", "4s", "job", "-c", ignoresTerm}

func TestMaxHoldEndsTheCommandAndFreesTheLock(t *testing.T) {
	t.Parallel()
	for name, call := range map[string][]string{
		"run":    {"dibs", "run"},
		"shared": {"dibs", "run", "-s"},
		"once":   {"dibs", "once", "--for", "1h"},
		"nested": {"dibs", "run", "--ttl", "1h", "job", "dibs", "run"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "")
			w.start(slices.Concat(call, limited)...).exits(76).says("--max-hold")
			w.read("termed")
			w.is(w.number("worker"), dead)
			w.start(slices.Concat(call, []string{"-n", "--max-hold", "1h", "job", "echo", "again"})...).exits(0).says("again")
		})
	}
}

func TestMaxHoldEndsTheCommandOfAStoppedDibs(t *testing.T) {
	t.Parallel()
	for name, renewer := range map[string]syscall.Signal{"the supervisor": 0, "both": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "")
			p := w.start(slices.Concat([]string{"dibs", "run"}, limited)...)
			worker := w.number("worker")
			w.signal(w.renewerOf(p.pid()), renewer)
			w.signal(p.pid(), syscall.SIGSTOP)
			w.hold("job")
			w.is(worker, dead)
			w.signal(p.pid(), syscall.SIGCONT)
			p.exits(76)
		})
	}
}

func TestMaxHoldEndsAJobThatWasStoppedWithCtrlZ(t *testing.T) {
	c := interactive(t)
	c.enter(`dibs run --ttl 1h --max-hold 5s job -c 'trap "" TERM; echo $$ >pid; read line'`)
	pid := c.number("pid")
	c.press(ctrlZ)
	c.prompt(148)
	c.hold("job")
	c.is(pid, dead)
	c.enter("fg")
	c.prompt(76)
}
