package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

// Spec describes a server process.
type Spec struct {
	Path  string
	Args  []string
	Env   []string     // added to the test's own
	Dir   string       // its working folder, which gets its log
	Ready func() error // nil once it serves

	// Unprivileged runs it as nobody if the test runs as root, and gives it Dir.
	Unprivileged bool
}

// Process is a server that is killed when the test ends, and on Linux also when
// the test's process dies.
type Process struct {
	t    T
	spec Spec

	mu     sync.Mutex
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs a server and waits until it is ready.
func Start(t T, spec Spec) *Process {
	t.Helper()
	p := &Process{t: t, spec: spec}
	t.Cleanup(p.Kill)
	p.Restart()
	return p
}

// Run runs a set-up command, such as initdb, to its end.
func Run(t T, spec Spec) {
	t.Helper()
	if output, err := command(t, spec).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", spec.Path, err, output)
	}
}

func command(t T, spec Spec) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Dir, cmd.Env = spec.Dir, append(os.Environ(), spec.Env...)
	if err := setProcessAttrs(cmd, spec.Unprivileged); err != nil {
		t.Fatalf("%v", err)
	}
	return cmd
}

// Restart kills the server if it runs, starts it on the same folder and ports,
// and waits until it is ready.
func (p *Process) Restart() {
	p.t.Helper()
	p.Kill()
	log, err := os.OpenFile(p.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		p.t.Fatalf("%v", err)
	}
	defer func() { _ = log.Close() }()
	cmd, exited := command(p.t, p.spec), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		p.t.Fatalf("%v", err)
	}
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	p.mu.Lock()
	p.cmd, p.exited = cmd, exited
	p.mu.Unlock()

	Eventually(p.t, p.spec.Path+" is ready", func() error {
		select {
		case <-exited:
			p.t.Fatalf("%s exited:\n%s", p.spec.Path, p.Log())
		default:
		}
		return p.spec.Ready()
	})
}

// Kill ends the server and its process group as a crash would.
func (p *Process) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running() {
		killGroup(p.cmd.Process)
		<-p.exited
	}
}

// Stop asks the server to shut down with sig, and waits until it has.
func (p *Process) Stop(sig os.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running() {
		_ = p.cmd.Process.Signal(sig)
		<-p.exited
	}
}

// Freeze stops the server where it stands: it accepts connections and answers nothing.
func (p *Process) Freeze() { p.setFrozen(true) }

// Thaw lets a frozen server go on.
func (p *Process) Thaw() { p.setFrozen(false) }

func (p *Process) setFrozen(frozen bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running() {
		if err := freezeGroup(p.cmd.Process, frozen); err != nil {
			p.t.Fatalf("%v", err)
		}
	}
}

func (p *Process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// PID returns the ID of the server's latest process.
func (p *Process) PID() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cmd.Process.Pid
}

// Log returns what the server has printed.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.logPath())
	return string(text)
}

// RecentLog is the end of Log, for an error message.
func (p *Process) RecentLog() string {
	log := p.Log()
	return "the server's log ends:\n" + log[max(0, len(log)-4000):]
}

func (p *Process) logPath() string { return filepath.Join(p.spec.Dir, "server.log") }
