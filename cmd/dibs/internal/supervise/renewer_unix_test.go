//go:build unix

package supervise

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

// linked returns the two ends of a link.
func linked(t *testing.T) (supervisor, renewer link) {
	pipe := func() (in, out *os.File) {
		in, out, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = out.Close(), in.Close() })
		return in, out
	}
	supervisorIn, renewerOut := pipe()
	renewerIn, supervisorOut := pipe()
	return newLink(supervisorIn, supervisorOut, func() {}), newLink(renewerIn, renewerOut, func() {})
}

func brokenLease() RunOptions {
	return RunOptions{Lease: &fake{granted: never, origin: time.Now()}, Grace: DefaultGrace}
}

func TestNoCommandStartsOnALeaseThatHasEnded(t *testing.T) { // G6
	supervisorEnd, renewerEnd := linked(t)
	rn := &renewer{link: renewerEnd}
	rn.watchdog = watchdog{RunOptions: brokenLease(), group: &rn.tree}
	s := &supervisor{
		command: Command{Path: "/nonexistent", Args: []string{"nonexistent"}}, origin: time.Now(),
		renewer: os.Getpid(), link: supervisorEnd, tty: &terminal{fd: -1, job: -2},
	}
	s.ask(msgMayStart)
	rn.answer(<-renewerEnd.received)
	s.onMessage(<-supervisorEnd.received)
	if m := <-renewerEnd.received; m.Kind != msgExpired {
		t.Errorf("the supervisor tried to start the command: %+v, %v", m, s.startErr)
	}
}

func TestALeaseLostWhileTheSupervisorIsFrozenIsGivenUpAtOnce(t *testing.T) {
	_, renewerEnd := linked(t)
	if _, err := (&Runner{link: renewerEnd}).Run(brokenLease()); !errors.Is(err, ErrSupervisorFrozen) {
		t.Errorf("got %v, want %v", err, ErrSupervisorFrozen)
	}
}

func TestACommandThatTheRenewerNeverHeardOfIsKilled(t *testing.T) { // G6
	cmd := exec.Command("sleep", "20")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	pid := cmd.Process.Pid
	s := &supervisor{child: pid, tree: tree{first: processGroup(pid)}}
	s.onMessage(message{Kind: msgFinished})
	if cmd.Wait() == nil {
		t.Error("the command ran to its end")
	}
}
