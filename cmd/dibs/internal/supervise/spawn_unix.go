//go:build unix

package supervise

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// pidVariables are systemd's variables that name the process which its sockets and its watchdog are for.
var pidVariables = []string{"LISTEN_PID", "WATCHDOG_PID"}

// spawn starts the command as if it had been started in dibs's place.
func (c Command) spawn(attr *syscall.ProcAttr) (pid int, _ error) {
	var assignments []string
	for _, name := range pidVariables {
		if os.Getenv(name) == strconv.Itoa(os.Getpid()) {
			assignments = append(assignments, name+"=$$")
		}
	}
	shell := func(args ...string) (int, error) {
		return syscall.ForkExec("/bin/sh", append(args, c.Args[1:]...), attr)
	}
	if assignments != nil { // the pid is not known before the fork, so a shell fills it in
		// LISTEN_PIDFDID would still name dibs, and is optional.
		return shell("sh", "-c", strings.Join(assignments, " ")+`; unset LISTEN_PIDFDID; exec "$0" "$@"`, c.Path)
	}
	pid, err := syscall.ForkExec(c.Path, c.Args, attr)
	if errors.Is(err, syscall.ENOEXEC) { // a script without #!, which a shell would run
		return shell("sh", c.Path)
	}
	return pid, err
}
