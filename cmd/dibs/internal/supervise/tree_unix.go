//go:build unix

package supervise

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// processGroup is the ID of a group, or 0 for none.
type processGroup int

func (g processGroup) signal(sig syscall.Signal) {
	if g > 0 {
		_ = syscall.Kill(-int(g), sig)
	}
}

func (g processGroup) alive() bool {
	return g > 0 && !errors.Is(syscall.Kill(-int(g), 0), syscall.ESRCH)
}

// tree is the command and its descendants. The zero value has none.
type tree struct {
	first  processGroup // where the command starts
	own    processGroup // the one that it may make, so its pid
	finder finder       // finds the strays, which are in neither

	survivor int // a stray that was last seen alive
}

func newTree(supervisor, renewer int) tree {
	return tree{first: processGroup(renewer), finder: newFinder(supervisor, renewer)}
}

func (t *tree) exists() bool { return t.first != 0 }

// signalGroups is for what a terminal sends, which is no business of the strays.
func (t *tree) signalGroups(sig syscall.Signal) {
	t.first.signal(sig)
	t.own.signal(sig)
}

func (t *tree) terminateCommand() {
	if t.own > 0 {
		_ = syscall.Kill(int(t.own), syscall.SIGTERM)
	}
}

// terminateRest leaves it to a nested dibs to tell its command, which would else hear twice.
func (t *tree) terminateRest() {
	escaped := t.finder.escaped(t, stopAtNested) // first, to spare what a signal handler starts
	t.signalGroups(syscall.SIGTERM)
	for _, pid := range escaped {
		_ = syscall.Kill(pid, syscall.SIGTERM)
	}
}

// kill goes round again for strays that were forked meanwhile.
func (t *tree) kill() {
	const maxRounds = 16
	t.signalGroups(syscall.SIGKILL)
	killed := map[int]bool{}
	for round, before := 0, -1; round < maxRounds && len(killed) > before; round++ {
		before = len(killed)
		for _, pid := range t.finder.escaped(t, throughNested) {
			if syscall.Kill(pid, syscall.SIGKILL) == nil {
				killed[pid] = true
			}
		}
	}
}

// alive is asked often, so it searches only when all that it knew of are gone.
func (t *tree) alive() bool {
	if t.first.alive() || t.own.alive() || t.survivor != 0 && syscall.Kill(t.survivor, 0) == nil {
		return true
	}
	t.survivor = 0
	if escaped := t.finder.escaped(t, throughNested); len(escaped) > 0 {
		t.survivor = escaped[0]
	}
	return t.survivor != 0
}

// scope says whether a search takes in what is below a nested dibs.
type scope bool

const stopAtNested, throughNested scope = false, true

// leaveGroup moves the renewer out of the group that it leads, for the command to
// join. A command that led its group could not call setsid, and this group's ID
// cannot go to a stranger even if the command leaves it empty. A dead child keeps
// the group open until joined is called.
func leaveGroup() (joined func(), _ error) {
	member, err := placeholder(&syscall.SysProcAttr{})
	if err != nil {
		return nil, err
	}
	leader, err := placeholder(&syscall.SysProcAttr{Setpgid: true})
	if err == nil {
		err = syscall.Setpgid(0, leader.Pid)
		_, _ = leader.Wait()
	}
	return func() { _, _ = member.Wait() }, err
}

// placeholder returns a child that was killed as it started. Any program will do,
// but a chroot may have no shell, and dibs may have been removed during the wait.
func placeholder(attr *syscall.SysProcAttr) (child *os.Process, err error) {
	self, _ := ownProgram()
	for _, program := range []string{"/bin/sh", self} {
		if child, err = os.StartProcess(program, []string{"dibs", "--version"}, &os.ProcAttr{Env: []string{}, Sys: attr}); err == nil {
			_ = child.Kill()
			break
		}
	}
	return child, err
}

// ownProgram does without /proc, which os.Executable needs on Linux.
func ownProgram() (string, error) {
	if path, err := os.Executable(); err == nil {
		return path, nil
	}
	path, err := exec.LookPath(os.Args[0])
	if errors.Is(err, exec.ErrDot) {
		err = nil
	}
	return path, err
}
