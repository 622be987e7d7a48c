//go:build unix

package supervise

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// systemd's variables that name the process which its sockets and its watchdog are for.
var addressees = []string{"LISTEN_PID", "WATCHDOG_PID"}

// spawn starts the command as if it had been started in dibs's place.
func (c Command) spawn(attr *syscall.ProcAttr) (pid int, _ error) {
	var readdress []string
	for _, name := range addressees {
		if os.Getenv(name) == strconv.Itoa(os.Getpid()) {
			readdress = append(readdress, name+"=$$")
		}
	}
	shell := func(args ...string) (int, error) {
		return syscall.ForkExec("/bin/sh", append(args, c.Args[1:]...), attr)
	}
	if readdress != nil { // only a process that is there already knows its pid
		// LISTEN_PIDFDID would still name dibs, and is optional.
		return shell("sh", "-c", strings.Join(readdress, " ")+`; unset LISTEN_PIDFDID; exec "$0" "$@"`, c.Path)
	}
	pid, err := syscall.ForkExec(c.Path, c.Args, attr)
	if errors.Is(err, syscall.ENOEXEC) { // a script without #!, which a shell would run
		return shell("sh", c.Path)
	}
	return pid, err
}
