//go:build linux

package release

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// testTutorial does what a reader does: it saves the files, types into two terminals,
// and waits for each line that the page says they print.
func testTutorial(t *testing.T, env []string, bin string) {
	home := t.TempDir()
	host, port, _ := net.SplitHostPort(redisrig.Start(t).Addr)
	page := strings.NewReplacer("localhost:6379", host+":"+port, "-p 6379", "-p "+port, "~/", home+"/").Replace(read(t, root, "docs/tutorial.md"))
	env = append(env, "PATH="+bin+":"+os.Getenv("PATH"))
	terminals := map[byte]*terminal{'A': newTerminal(t, env), 'B': newTerminal(t, env)}

	steps := strings.Split(page, "\n## ")
	steps = slices.Insert(steps, 7, steps[2:6]...) // as step 6 asks
	for _, block := range codeBlock.FindAllStringSubmatch(strings.Join(steps, "\n"), -1) {
		if block[1] != "console" {
			name := strings.Fields(block[2])[1] // in its opening comment
			write(t, filepath.Join(home, "dibs-tutorial", name), block[2])
			continue
		}
		for line := range strings.Lines(block[2]) {
			terminals[line[0]].play(line[1], strings.TrimSpace(line[3:]))
		}
		for _, term := range terminals {
			term.awaitPrompt()
		}
	}
}

const prompt = "tutorial$ "

type terminal struct {
	t        *testing.T
	keyboard io.Writer
	commands int // typed so far

	mu     sync.Mutex
	screen bytes.Buffer
	seen   int
}

func newTerminal(t *testing.T, env []string) *terminal {
	shell := exec.Command("bash", "--norc", "--noediting", "-i")
	shell.Dir = t.TempDir()
	shell.Env = slices.Concat(os.Environ(), env, []string{"PS1=" + prompt, "PROMPT_COMMAND=", "HISTFILE=", "TERM=xterm"})
	tty, err := pty.Start(shell)
	if err != nil {
		t.Fatal(err)
	}
	term := &terminal{t: t, keyboard: tty}
	go func() { _, _ = io.Copy(term, tty) }()
	t.Cleanup(func() {
		_ = shell.Process.Kill() // which hangs up on its jobs
		_ = shell.Wait()
		_ = tty.Close()
	})
	return term
}

func (term *terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.Write(p)
}

func (term *terminal) play(kind byte, text string) {
	switch {
	case kind == '$':
		term.awaitPrompt()
		term.commands++
		fmt.Fprintln(term.keyboard, text)
		term.await(regexp.QuoteMeta(text)) // its echo
	case text == "^Z":
		fmt.Fprint(term.keyboard, "\x1a")
	case kind == '>':
		fmt.Fprintln(term.keyboard, text)
	default:
		term.await(strings.ReplaceAll(regexp.QuoteMeta(text), `\.\.\.`, ".*"))
	}
}

func (term *terminal) awaitPrompt() {
	term.until("its prompt", func(screen string) bool { return strings.Count(screen, prompt) > term.commands })
}

// await waits for pattern to show after what was last awaited.
func (term *terminal) await(pattern string) {
	wanted := regexp.MustCompile(pattern)
	term.until(pattern, func(screen string) bool {
		at := wanted.FindStringIndex(screen[term.seen:])
		if at != nil {
			term.seen += at[1]
		}
		return at != nil
	})
}

func (term *terminal) until(what string, shows func(screen string) bool) {
	// One of the commands compiles.
	for deadline := time.Now().Add(3 * rig.Timeout); ; time.Sleep(10 * time.Millisecond) {
		term.mu.Lock()
		screen := term.screen.String()
		term.mu.Unlock()
		if shows(screen) {
			return
		}
		if time.Now().After(deadline) {
			term.t.Fatalf("the terminal does not show %s:\n%s", what, screen)
		}
	}
}
