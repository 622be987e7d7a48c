package supervise

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/term"
)

const statusInterrupted = 130

// Main runs command under the lock that withLock takes, and returns the exit status. The error is always nil
// on Windows.
func Main(command Command, _ Secrets, withLock LockFunc) (int, error) {
	// The console gives Ctrl-C to the command as well, so it needs no passing on.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	runner := &Runner{PID: os.Getpid(), command: command, interrupted: ctx.Err}
	status := withLock(ctx, runner)
	succeededWithoutCommand := status == 0 && command.Path == ""
	if ctx.Err() != nil && !runner.started && !succeededWithoutCommand {
		status = statusInterrupted
	}
	return status, nil
}

// IsSupervisor is false, since Windows needs no second process.
func IsSupervisor() bool { return false }

// IsRenewer is false likewise.
func IsRenewer() bool { return false }

// MainWithoutCommand is Main for a call that runs no command.
func MainWithoutCommand(withLock LockFunc) int {
	status, _ := Main(Command{}, Secrets{}, withLock)
	return status
}

// Shell returns the arguments that run text in the command interpreter.
func Shell(text string) []string { return []string{interpreter(), "/s", "/c", text} }

func interpreter() string { return cmp.Or(os.Getenv("ComSpec"), "cmd.exe") }

// Runner runs the command once the lock is held.
type Runner struct {
	PID     int
	Secrets Secrets // always empty: this process has the console and stdin

	command     Command
	interrupted func() error
	started     bool
}

// Foreground reports whether stderr is a console.
func (r *Runner) Foreground() bool { return term.IsTerminal(int(os.Stderr.Fd())) }

// shield keeps Ctrl-C, which Main catches, from deciding the exit status.
func (r *Runner) shield() { r.started = true }

// AwaitSupervisor has nothing to wait for: there is one process.
func (r *Runner) AwaitSupervisor() {}

// Run runs the command to its end. An error means that it did not start.
func (r *Runner) Run(opts RunOptions) (Outcome, error) {
	if err := r.interrupted(); err != nil {
		return Outcome{}, err
	}
	cmd := r.prepare(opts.Env)
	job, err := startInJob(cmd)
	if err != nil {
		return Outcome{}, startError(r.command.Args[0], err)
	}
	r.started = true
	defer job.close()
	exited := make(chan int, 1)
	go func() {
		_ = cmd.Wait()
		exited <- cmd.ProcessState.ExitCode()
	}()

	w := watchdog{RunOptions: opts, group: job}
	for {
		pause, over := w.check(time.Now())
		if over {
			return w.outcome, nil
		}
		select {
		case status := <-exited:
			w.onExit(time.Now(), status, r.interrupted() != nil)
		case <-w.leaseEnded():
		case <-time.After(pause):
		}
	}
}

func (r *Runner) prepare(env map[string]string) *exec.Cmd {
	// The command starts suspended, so that it cannot start a child before it is in the job object.
	attr := &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED}
	if args := r.command.Args; len(args) == 4 && args[0] == interpreter() && args[1] == "/s" {
		// cmd.exe does not undo the usual quoting; with /s it strips one pair of quotes.
		attr.CmdLine = strings.Join([]string{syscall.EscapeArg(args[0]), args[1], args[2], `"` + args[3] + `"`}, " ")
	}
	return &exec.Cmd{
		Path: r.command.Path, Args: r.command.Args, Env: environ(env),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: attr,
	}
}

// job is a job object, whose processes die when dibs does.
type job windows.Handle

var resumeProcess = windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess")

func startInJob(cmd *exec.Cmd) (job, error) {
	handle, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return 0, err
	}
	j := job(handle)
	if err := j.setLimits(windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE); err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	if err := j.addAndResume(cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill()
		return 0, err
	}
	return j, nil
}

func (j job) addAndResume(pid int) error {
	const access = windows.PROCESS_SET_QUOTA | windows.PROCESS_TERMINATE | windows.PROCESS_SUSPEND_RESUME
	process, err := windows.OpenProcess(access, false, uint32(pid))
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(process) }()
	if err := windows.AssignProcessToJobObject(windows.Handle(j), process); err != nil {
		return err
	}
	if status, _, _ := resumeProcess.Call(uintptr(process)); status != 0 {
		return windows.NTStatus(status)
	}
	return nil
}

func (j job) setLimits(flags uint32) error {
	jobLimits.BasicLimitInformation.LimitFlags = flags
	_, err := windows.SetInformationJobObject(windows.Handle(j), windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&jobLimits)), uint32(unsafe.Sizeof(jobLimits)))
	return err
}

// The calls take these addresses as numbers, so they must not be on a stack, which can move.
var (
	jobLimits     windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	jobAccounting struct { // JOBOBJECT_BASIC_ACCOUNTING_INFORMATION
		_               [4]int64
		_, _, active, _ uint32
	}
)

// close lets the processes that a finished command left behind run on.
func (j job) close() {
	_ = j.setLimits(0)
	_ = windows.CloseHandle(windows.Handle(j))
}

// Windows has no TERM, and a console's Ctrl-Break cannot be sent to one job object.
func (j job) terminateCommand() {}
func (j job) terminateRest()    {}

func (j job) kill() { _ = windows.TerminateJobObject(windows.Handle(j), StatusLost) }

func (j job) alive() bool {
	err := windows.QueryInformationJobObject(windows.Handle(j), windows.JobObjectBasicAccountingInformation,
		uintptr(unsafe.Pointer(&jobAccounting)), uint32(unsafe.Sizeof(jobAccounting)), nil)
	return err != nil || jobAccounting.active > 0
}
