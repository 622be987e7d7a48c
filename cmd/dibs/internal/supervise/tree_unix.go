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
	first  processGroup // the group in which the command starts, whose ID is the renewer's pid
	own    processGroup // the group that the command may make, whose ID is the command's pid
	finder finder       // finds the descendants that have escaped from both groups

	survivor int // an escaped descendant that was last seen alive
}

func newTree(supervisor, renewer int) tree {
	return tree{first: processGroup(renewer), finder: newFinder(supervisor, renewer)}
}

func (t *tree) exists() bool { return t.first != 0 }

// signalGroups signals the two groups. Like a terminal's signal, it does not reach escaped descendants.
func (t *tree) signalGroups(sig syscall.Signal) {
	t.first.signal(sig)
	t.own.signal(sig)
}

func (t *tree) terminateCommand() {
	if t.own > 0 {
		_ = syscall.Kill(int(t.own), syscall.SIGTERM)
	}
}

// terminateRest skips the descendants of a nested dibs. That dibs signals its own command, which would
// otherwise get TERM twice.
func (t *tree) terminateRest() {
	escaped := t.finder.escaped(t, stopAtNested) // search first, to spare processes that a signal handler starts
	t.signalGroups(syscall.SIGTERM)
	for _, pid := range escaped {
		_ = syscall.Kill(pid, syscall.SIGTERM)
	}
}

// kill searches repeatedly, since an escaped descendant may fork while the others are being killed.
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

// alive is called often, so it searches /proc only when all known processes are gone.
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

// scope says whether a search includes the descendants of a nested dibs.
type scope bool

const stopAtNested, throughNested scope = false, true

// leaveGroup moves the renewer out of the process group that it leads, so that the command can join that
// group. The command must not lead its group, or it could not call setsid. And as the group's ID is the
// renewer's pid, no unrelated process can get that ID even if the command leaves the group empty. An unreaped
// child keeps the group in existence until joined is called.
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

// ownProgram returns the path of this program, even without /proc, which os.Executable needs on Linux.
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
