package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs/dibs"
)

// promptScript prompts on /dev/tty without echo, as ssh does.
const promptScript = `echo $$ >pid; stty -echo </dev/tty; echo "password?" >/dev/tty; read word </dev/tty; stty echo </dev/tty; echo "got $word"`

func TestAPromptGetsTheTerminalWhereverDibsStands(t *testing.T) {
	for name, line := range map[string]string{
		"alone":                `dibs run job sh ask`,
		"mid-pipeline":         `true | dibs run job sh ask | cat`,
		"from a script":        `sh -c 'dibs run job sh ask; true'`,
		"substituted":          `echo "$(dibs run job sh ask)"`,
		"nested":               `dibs run job dibs run other dibs run job sh ask`,
		"nested in a pipeline": `dibs run job dibs run other sh ask | cat`,
		"by a grandchild":      `dibs run job -c 'trap : TTIN TTOU; sh ask; true' | cat`,
	} {
		t.Run(name, func(t *testing.T) {
			c := interactive(t)
			c.write("ask", promptScript)
			c.enter(line)
			c.expect(`password\?`)
			c.enter("sesame")
			if passed := c.expect("got sesame"); strings.Count(passed, "sesame") != 1 {
				t.Errorf("the password was echoed: %q", passed)
			}
			c.prompt(0)
		})
	}
}

func TestStopSignalsAsTheCommandStartsDoNotCostTheLock(t *testing.T) {
	c := interactive(t)
	c.write("stopper", `trap '' TTOU; i=0; while [ $((i += 1)) -lt 5000 ]; do kill -TTOU 0; done`)
	for range 5 {
		c.enter(`dibs run job sh stopper`)
		c.prompt(0)
	}
}

func TestAScriptHasItsTerminalBackAfterDibs(t *testing.T) {
	c := interactive(t)
	c.write("ask", promptScript)
	c.write("broken", "#!/no/such/shell\n")
	c.enter(`chmod +x broken; sh -c 'dibs run job true; dibs run job ./broken; . ./ask'`)
	c.expect(`password\?`)
	c.enter("sesame")
	c.expect("got sesame")
	c.prompt(0)
}

func TestAPagerKeepsTheTerminalAndSharesItWithAPrompt(t *testing.T) {
	c := interactive(t)
	c.write("ask", promptScript)
	c.enter(`dibs run job -c 'sh ask; until [ -e go ]; do sleep 0.05; done' | sh -c 'read line; echo "$line"; read key </dev/tty; echo "paged $key"; touch go'`)
	c.expect(`password\?`)
	c.enter("sesame")
	c.expect("got sesame")
	c.enter("q")
	c.expect("paged q")
	c.prompt(0)
}

func TestCtrlCEndsTheCallersLoop(t *testing.T) {
	const loop = `for i in 1 2; do dibs run job sh work; echo $i >>went-on; done`
	for name, c := range map[string]struct{ line, work string }{
		"typed":                    {loop, `echo $PPID >ready; exec sleep 200`},
		"in a script":              {`bash loop`, `echo $PPID >ready; exec sleep 200`},
		"without stdin":            {`bash loop </dev/null`, `echo $PPID >ready; exec sleep 200`},
		"that the command catches": {`bash -c 'trap "exit 130" INT; . ./loop'`, `trap 'exit 1' INT; echo $PPID >ready; read line`},
	} {
		t.Run(name, func(t *testing.T) {
			user := interactive(t)
			user.write("loop", loop)
			user.write("work", c.work)
			user.enter(c.line)
			user.childOf(user.number("ready"), "QUIT") // the monitor is there
			user.press(ctrlC)
			user.prompt(130)
			user.absent("went-on")
			user.awaitClaims("job", 0, 0)
		})
	}
}

func TestCtrlCReachesTheCommandOnce(t *testing.T) {
	for name, tail := range map[string]string{"with the terminal": "", "in a pipeline": " | (trap '' INT; cat)"} {
		t.Run(name, func(t *testing.T) {
			c := interactive(t)
			c.write("work", `trap 'echo int >>ints' INT; echo >ready; until [ -e go ]; do sleep 0.05; done`)
			c.enter("dibs run job sh work" + tail)
			c.read("ready")
			c.press(ctrlC)
			c.read("ints")
			time.Sleep(300 * time.Millisecond) // gives a duplicate signal time to show
			c.write("go", "")
			c.prompt(0)
			if ints := c.read("ints"); ints != "int" {
				t.Errorf("the command got %q", ints)
			}
		})
	}
}

func TestCtrlCReachesTheCommandsChildrenWhereverDibsStands(t *testing.T) {
	for name, line := range map[string]string{
		"alone":                `dibs run job bash script`,
		"in a pipeline":        `dibs run job bash script | cat`,
		"nested in a pipeline": `dibs run job dibs run other dibs run job bash script | cat`,
	} {
		t.Run(name, func(t *testing.T) {
			c := interactive(t)
			c.write("script", `sh -c 'echo $$ >worker; exec sleep 200'; true`) // bash waits for its child
			c.enter(line)
			worker := c.number("worker")
			c.press(ctrlC)
			c.await(worker, dead)
			c.awaitClaims("job", 0, 0)
		})
	}
}

// The parent may die of the key, and the shell take the terminal back, before dibs sees the signal.
func TestCtrlCReachesTheCommandsChildrenAfterTheShellIsBack(t *testing.T) {
	c := interactive(t)
	c.write("script", `echo $PPID >supervisor; sh -c 'echo $$ >worker; exec sleep 200'; true`)
	c.enter(`echo x | xargs dibs run job bash script`)
	worker, supervisor := c.number("worker"), c.number("supervisor")
	xargs := c.parentOf(supervisor)
	c.signal(xargs, syscall.SIGINT)
	c.prompt(130)
	c.signal(supervisor, syscall.SIGINT)
	c.await(worker, dead)
}

func TestAnIntThatTheCommandSpreadsIsNoCtrlC(t *testing.T) {
	c := interactive(t)
	c.write("work", `trap 'sleep 0.3; exit 5' INT; echo >ready; while :; do sleep 0.05; done`)
	c.write("caller", `trap 'echo >interrupted' INT; dibs run job timeout 200 sh work`)
	c.enter("sh caller")
	c.read("ready")
	supervisor := c.awaitClaims("job", 1, 0).Holders[0].PID
	time.Sleep(500 * time.Millisecond) // for the monitor to follow timeout into its group
	c.signal(supervisor, syscall.SIGINT)
	c.prompt(5)
	c.absent("interrupted")
}

func TestAStoppedJobKeepsItsLockAndResumes(t *testing.T) {
	for name, line := range map[string]string{
		"alone":         `dibs run --ttl %v job sh ask`,
		"from a script": `sh -c 'dibs run --ttl %v job sh ask; true'`,
		"in a pipeline": `dibs run --ttl %v job sh ask | cat`,
		"nested":        `dibs run --ttl %v job dibs run job sh ask`,
	} {
		t.Run(name, func(t *testing.T) {
			c := interactive(t)
			c.write("ask", promptScript)
			c.enter(fmt.Sprintf(line, shortTTL))
			c.expect(`password\?`)
			before := c.awaitClaims("job", 1, 0).Holders[0]
			c.press(ctrlZ)
			c.prompt(148)
			c.await(c.number("pid"), stopped)
			time.Sleep(shortTTL)
			if after := c.awaitClaims("job", 1, 0).Holders[0]; after.ID != before.ID {
				t.Fatalf("the holder went from %+v to %+v", before, after)
			}
			c.enter("bg") // in the background it cannot read the terminal
			c.expect("Stopped")
			c.enter("fg")
			c.await(c.number("pid"), running)
			c.enter("sesame")
			c.expect("got sesame")
			c.prompt(0)
		})
	}
}

func TestAStoppedJobNeverResumesWithoutItsLock(t *testing.T) {
	c := interactive(t)
	// With this TTL no renewal comes by to notice the break.
	c.enter(`dibs run --ttl 1h job -c 'trap "echo >resumed" CONT TERM; echo $$ >pid; read line'`)
	pid := c.number("pid")
	c.press(ctrlZ)
	c.prompt(148)
	c.breakLock("job")
	c.enter("fg")
	c.prompt(76)
	c.is(pid, dead)
	c.absent("resumed")
}

func TestABackgroundJobLeavesTheTerminalAloneUntilFg(t *testing.T) {
	c := interactive(t)
	c.write("ask", promptScript)
	c.enter("dibs run job sh ask &")
	c.expect("Stopped")
	c.enter("echo $((6*7))")
	c.expect("42\r")
	c.enter("fg")
	c.expect(`password\?`)
	c.enter("sesame")
	c.expect("got sesame")
	c.prompt(0)
}

func TestAStoppedJobCanBeKilled(t *testing.T) {
	c := interactive(t)
	c.enter(`dibs run --ttl 1h job -c 'echo >ready; read line'`)
	c.read("ready")
	c.press(ctrlZ)
	c.prompt(148)
	c.enter("kill %1")
	c.expect("Exit 143")
	c.awaitClaims("job", 0, 0)
}

func TestCtrlZDoesNothingWithoutAShell(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.write("ask", promptScript)
	c := w.onTerminal("dibs", "run", "job", "sh", "ask") // as under ssh -t
	c.expect(`password\?`)
	c.press(ctrlZ)
	c.enter("sesame")
	c.expect("got sesame")
}

func TestTheModesOfAKilledEditorAreReset(t *testing.T) {
	c := interactive(t)
	c.enter(`stty -g >before; dibs run job -c 'stty raw -echo; kill -9 $$'; stty -g >after`)
	if before, after := c.read("before"), c.read("after"); before != after {
		t.Errorf("the modes went from %s to %s", before, after)
	}
}

func TestAWaiterShowsTheHolderAndItsPlace(t *testing.T) {
	c := interactive(t)
	lease := c.hold("job", dibs.WithLabel("back\u202eup"))
	c.start("dibs", "run", "job", "true")
	c.awaitClaims("job", 1, 1)
	c.enter("dibs run job echo ran")
	c.expect(fmt.Sprintf(`waiting \d+s for job: 2 of 2 in line, held by \S+:%d \("back\\u202eup"\)`, os.Getpid()))
	c.press(ctrlZ)
	c.prompt(148)
	c.enter("fg")
	c.expect("2 of 2 in line")
	c.press(ctrlC)
	c.prompt(130)

	c.enter("dibs run job echo ran")
	c.expect("2 of 2 in line")
	c.release(lease)
	c.expect("\r\x1b\\[Kran\r\n")
	c.prompt(0)
}

func TestANarrowTerminalShowsWhereALineWasCut(t *testing.T) {
	c := interactive(t)
	c.hold("deploy-to-production-in-every-region", dibs.WithLabel("pipeline #4812"))
	c.enter("stty cols 80; dibs run deploy-to-production-in-every-region true")
	const cut = `\x1b\[\?7l(dibs: waiting .*?\.\..*?\(pipeline #4812\))\x1b`
	if line := regexp.MustCompile(cut).FindStringSubmatch(c.expect(cut))[1]; len(line) > 80 {
		t.Errorf("%q is too long", line)
	}
	c.press(ctrlC)
	c.prompt(130)
	c.enter("stty cols 30; dibs ls --watch")
	c.expect(`\ndeploy.{22}\.\.\r`)
}

func TestOnATerminalLsPutsTheNameFirst(t *testing.T) {
	c := interactive(t)
	c.hold("deploy")
	c.enter("dibs ls; dibs ls | cat")
	c.expect(`NAME +MODE .*\r\ndeploy +exclusive `)
	c.expect(`MODE +HOLDER .* NAME\r\nexclusive .* deploy\r\n`)
	c.prompt(0)
}

func TestWatchFollowsTheLocksAndFitsTheScreen(t *testing.T) {
	c := interactive(t)
	c.enter("dibs ls --watch")
	c.expect("locks: 0")
	for i := range 12 {
		c.hold(fmt.Sprintf("lock-%02d", i))
	}
	c.expect("locks: 12")
	if frame := c.expect("see the rest"); !strings.Contains(frame, "lock-05") || strings.Contains(frame, "lock-06") {
		t.Errorf("ten rows show %q", frame)
	}
	c.press(ctrlC)
	c.prompt(130)
}
