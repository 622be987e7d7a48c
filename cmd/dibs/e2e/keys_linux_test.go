package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"syscall"
	"testing"

	"github.com/dibs/dibs/internal/schedule"
	"github.com/dibs/dibs/internal/testkit/rig"
)

func (p *process) matches(pattern string) {
	p.w.Helper()
	if !regexp.MustCompile(pattern).MatchString(p.printed()) {
		p.w.Fatalf("%q printed %q, want %s", p.cmd.Args, p.printed(), pattern)
	}
}

func TestAnOperatorIsLedToAKeyThatHangs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.hold("plain")
	hung := w.start("dibs", "once", "--cron", "@yearly", "--ttl", shortTTL.String(), "report", "-c", untilGo)
	w.read("worker")
	w.start("dibs", "show", "report").exits(0).says("use dibs show --once")
	w.start("dibs", "break", "report").exits(0).says("use dibs break --once")
	w.start("dibs", "ls", "--once").exits(0).matches(`\AMODE .*\nexclusive .* report\n\z`)
	w.start("dibs", "ls", "--once", "--json", "x").exits(0).says("[]")
	w.start("dibs", "__complete", "show", "--once", "").exits(0).matches(`\Areport\n:`)
	w.start("dibs", "show", "--once", "report").exits(0).matches(`\Areport is running\nSTATE .*\nholding .*\n\z`)
	w.start("dibs", "break", "--once", "--yes", "report").exits(0)
	hung.exits(76)
	w.start("dibs", "show", "--once", "report").exits(0).matches(`is not done: its last run failed\n.*\nfailure .* 76 \(it lost its lock\)`)
}

func TestShowTellsHowARunEndedThatDidNotExitByItself(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	once := func(key string, args ...string) *process {
		return w.start(append([]string{"dibs", "once", "--cron", "@yearly", "--ttl", shortTTL.String()}, append(args, key, "-c", `echo >$DIBS_NAME; exec sleep 200`)...)...)
	}
	shows := func(key, pattern string) {
		rig.Eventually(w, "show has "+pattern, func() error {
			if text := w.start("dibs", "show", "--once", key).exits(0).printed(); !regexp.MustCompile(pattern).MatchString(text) {
				return errors.New(text)
			}
			return nil
		})
	}
	slow, stopped, killed := once("slow", "--max-hold", "3s"), once("stopped"), once("killed")
	w.read("stopped")
	w.signal(stopped.pid(), syscall.SIGTERM)
	rig.Eventually(w, "the start is noted", func() error {
		if _, found, err := w.locks.Recall(t.Context(), schedule.HistoryKey("killed")); !found {
			return fmt.Errorf("it is not: %w", err)
		}
		return nil
	})
	w.read("killed")
	w.signal(killed.pid(), syscall.SIGKILL)
	slow.exits(76)
	stopped.exits(143)
	shows("slow", `failure .* 76 \(it was ended at its --max-hold\)`)
	shows("stopped", `failure .* 143\n`)
	shows("killed", fmt.Sprintf(`is not done.*\n.*\nfailure +\S+:%d .* - \(it never reported`, killed.pid()))
}
