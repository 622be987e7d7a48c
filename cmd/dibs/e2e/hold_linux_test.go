package e2e

import (
	"encoding/json"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

type event struct {
	Event, Name, Token, Reason string
	Tokens                     map[string]string
	ValidMS                    int64 `json:"valid_ms"`
	GraceMS                    int64 `json:"grace_ms"`
	TimeMS                     int64 `json:"time_ms"`
}

// holding is a dibs hold, as its caller sees it.
type holding struct {
	*process
	stdin  *os.File
	events *json.Decoder
}

// startHolding runs a script with pipes for its stdin and stdout.
func (w *world) startHolding(script string) holding {
	w.Helper()
	name := strconv.Itoa(len(w.env))
	w.env = append(w.env, "PIPES="+name)
	var ends [2]*os.File
	for i, suffix := range []string{".in", ".out"} {
		path := w.dir + "/" + name + suffix
		err := syscall.Mkfifo(path, 0o600)
		if err == nil {
			ends[i], err = os.OpenFile(path, os.O_RDWR, 0)
		}
		if err != nil {
			w.Fatal(err)
		}
		w.Cleanup(func() { _ = ends[i].Close() })
	}
	_ = ends[1].SetReadDeadline(time.Now().Add(rig.Timeout))
	return holding{w.shell("exec <$PIPES.in >$PIPES.out; " + script), ends[0], json.NewDecoder(ends[1])}
}

// next returns the next event of a kind, and passes over renewals on the way.
func (h holding) next(kind string) event {
	h.w.Helper()
	for {
		var e event
		if err := h.events.Decode(&e); err != nil || e.Event != kind && e.Event != "renewed" {
			h.w.Fatalf("the event is %+v (%v), want %s; dibs printed %q", e, err, kind, h.printed())
		} else if e.Event == kind {
			return e
		}
	}
}

func TestHoldTellsOfItsLocksAndReleasesThemWithStdin(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	h := w.startHolding("exec dibs hold b --and a --ttl 3s")
	held, renewed := h.next("held"), h.next("renewed")
	token := func(name string) string { return strconv.FormatInt(w.awaitClaims(name, 1, 0).Holders[0].Token, 10) }
	if held.Name != "b" || held.Token != token("b") || held.Tokens["a"] != token("a") || held.ValidMS > 3000 || held.GraceMS > 1000 || held.GraceMS <= 0 {
		t.Errorf("it began with %+v", held)
	}
	if renewed.Token != held.Token || renewed.TimeMS+renewed.ValidMS <= held.TimeMS+held.ValidMS {
		t.Errorf("%+v came after %+v", renewed, held)
	}
	_ = h.stdin.Close()
	h.exits(0).says("")
	w.start("dibs", "run", "-n", "a", "--and", "b", "true").exits(0)
}

func TestNoSignalToItsCallersGroupEndsAHold(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	h := w.startHolding("trap : HUP INT QUIT TERM; dibs hold --ttl 3s job; :")
	h.next("held")
	dibs := w.childOf(h.pid(), "dibs\x00hold")
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGTSTP} {
		w.signal(-h.pid(), sig)
		w.signal(dibs, sig) // as systemd sends it to each process of a service
	}
	w.signal(-h.pid(), syscall.SIGKILL)
	h.exits(137)
	h.next("renewed")
	h.next("renewed")
	w.awaitClaims("job", 1, 0)
	_ = h.stdin.Close()
	w.await(dibs, dead)
	w.awaitClaims("job", 0, 0)
}

func TestLostComesAGraceBeforeTheLockIsFree(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	w, link := newWorld(t, server.URL()), rig.NewProxy(t, server.Addr)
	h := w.startHolding("exec dibs hold --ttl 4s --url redis://" + link.Addr + " job")
	h.next("held")
	link.BlackHole()
	lost := h.next("lost")
	w.hold("job")
	if now := time.Now().UnixMilli(); lost.ValidMS <= 0 || lost.ValidMS > lost.GraceMS || now < lost.TimeMS+lost.ValidMS || lost.Reason == "" {
		t.Errorf("the lock was free at %d, after %+v", now, lost)
	}
	h.exits(76).says("could not be renewed")
}

func TestAHoldEndsAtItsLimitThoughNobodyReadsIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.startHolding("head -c 65536 /dev/zero; exec dibs hold --max-hold 1s job").exits(76).says("--max-hold")
	w.start("dibs", "run", "-n", "job", "true").exits(0)
}

func TestAWaitingHoldEndsWithASignalOrItsStdin(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.shell("dibs hold job </dev/null").exits(0).says(`"event":"held"`)
	w.hold("job")
	w.shell("dibs hold job </dev/null").exits(75).says("stdin was closed")
	h := w.startHolding("exec dibs hold job")
	w.awaitClaims("job", 1, 1)
	w.signal(h.pid(), syscall.SIGTERM)
	h.exits(143)
	w.awaitClaims("job", 1, 0)
}

func TestAHoldUnderATicketIsLostBeforeTheTicketIsReleased(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.shell("dibs acquire --for 1h job >ticket").exits(0)
	h := w.startHolding("exec dibs hold --ttl 6s --resume - --keep")
	if _, err := h.stdin.WriteString(w.read("ticket") + "\n"); err != nil {
		t.Fatal(err)
	}
	h.next("held")
	release := w.shell("dibs release - <ticket")
	h.next("lost")
	w.awaitClaims("job", 1, 0)
	_ = h.stdin.Close()
	h.exits(76)
	release.exits(0)
	w.awaitClaims("job", 0, 0)
}
