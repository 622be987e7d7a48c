package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// language has a wrapper around dibs hold, and a worker that uses it.
type language struct{ interpreter, worker, block string }

var python, node = language{"python3", "worker.py", "python"}, language{"node", "worker.mjs", "js"}

func worldWithWrappers(t *testing.T, url string) *world {
	w := newWorld(t, url)
	for _, dir := range []string{"../../../examples/hold", "testdata/hold"} {
		if err := os.CopyFS(w.dir, os.DirFS(dir)); err != nil {
			t.Fatal(err)
		}
	}
	return w
}

func (w *world) startWorker(l language, name string, flags ...string) *process {
	w.Helper()
	return w.start(append([]string{rig.Need(w, l.interpreter), l.worker, name}, flags...)...)
}

// awaitLog waits for a line in the file log.
func (w *world) awaitLog(line string) {
	w.Helper()
	rig.Eventually(w, "the log has "+line, func() error {
		if log := w.read("log"); !strings.Contains(log, line) {
			return fmt.Errorf("it is %q", log)
		}
		return nil
	})
}

// inEachLanguage runs a test for each wrapper, with the other as its rival.
func inEachLanguage(t *testing.T, test func(t *testing.T, own, rival language)) {
	t.Parallel()
	for own, rival := range map[language]language{python: node, node: python} {
		t.Run(own.interpreter, func(t *testing.T) {
			t.Parallel()
			test(t, own, rival)
		})
	}
}

func TestAWrappersWorkStopsBeforeTheNextHolderBegins(t *testing.T) {
	for name, fault := range map[string]func(w *world, link *rig.Proxy, dibs int){
		"cut":    func(_ *world, link *rig.Proxy, _ int) { link.BlackHole() },
		"freeze": func(w *world, _ *rig.Proxy, dibs int) { w.signal(dibs, syscall.SIGSTOP) },
		"kill":   func(w *world, _ *rig.Proxy, dibs int) { w.signal(dibs, syscall.SIGKILL) },
	} {
		t.Run(name, func(t *testing.T) {
			inEachLanguage(t, func(t *testing.T, own, rival language) {
				server := redisrig.Start(t)
				w, link := worldWithWrappers(t, server.URL()), rig.NewProxy(t, server.Addr)
				before := w.hold("job")
				first := w.startWorker(own, "first", "--ttl", "4s", "--url", "redis://"+link.Addr)
				w.awaitClaims("job", 1, 1)
				second := w.startWorker(rival, "second")
				w.awaitClaims("job", 1, 2)
				w.release(before)
				w.awaitLog("first began")

				dibs := w.childOf(first.pid(), "dibs\x00hold")
				fault(w, link, dibs)
				w.awaitLog("second began")
				w.write("second.stop", "")
				after := w.hold("job")
				log := w.read("log")
				first.exits(76)
				second.exits(0).says("")
				w.await(dibs, dead)

				order := regexp.MustCompile(`^first began (\d+)\nfirst stopped\nsecond began (\d+)\nsecond stopped$`).FindStringSubmatch(log)
				if order == nil {
					t.Fatalf("the log is:\n%s", log)
				}
				one, _ := strconv.ParseInt(order[1], 10, 64)
				two, _ := strconv.ParseInt(order[2], 10, 64)
				if one <= before.Token() || two <= one || after.Token() <= two {
					t.Errorf("the tokens are %d, %d, %d and %d", before.Token(), one, two, after.Token())
				}
			})
		})
	}
}

func TestAProgramThatWasFrozenKeepsTheLockThatDibsRenewed(t *testing.T) {
	inEachLanguage(t, func(t *testing.T, own, rival language) {
		w := worldWithWrappers(t, "")
		first := w.startWorker(own, "first", "--ttl", "4s")
		w.awaitLog("first began")
		w.signal(-first.pid(), syscall.SIGSTOP)
		time.Sleep(4 * time.Second)
		w.startWorker(rival, "second", "-n").exits(75)
		w.signal(-first.pid(), syscall.SIGCONT)
		w.write("first.stop", "")
		first.exits(0).says("")
		w.awaitClaims("job", 0, 0)
	})
}

func TestAProgramThatDiesFreesItsLockOrItsPlaceAtOnce(t *testing.T) {
	inEachLanguage(t, func(t *testing.T, own, _ language) {
		w := worldWithWrappers(t, "")
		first := w.startWorker(own, "first", "--ttl", "1h")
		w.awaitLog("first began")
		second := w.startWorker(own, "second", "--ttl", "1h")
		w.awaitClaims("job", 1, 1)
		w.signal(second.pid(), syscall.SIGKILL)
		w.awaitClaims("job", 1, 0)
		w.signal(first.pid(), syscall.SIGKILL)
		w.awaitClaims("job", 0, 0)
	})
}

func TestTheExamplesInOtherLanguagesRun(t *testing.T) {
	inEachLanguage(t, func(t *testing.T, own, _ language) {
		w := worldWithWrappers(t, "")
		file := "example" + filepath.Ext(own.worker)
		w.write(file, w.blocks("languages.md", own.block)[0])
		w.start(rig.Need(t, own.interpreter), file).exits(0).says("with token 1")
	})
}
