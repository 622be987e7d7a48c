//go:build unix

package e2e

import (
	"fmt"
	"testing"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

func TestG13_ARedisThatRestartsEmptyNeverRunsTwoCommands(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	w := newWorld(t, server.URL()+"?recovery=6s")
	holder := w.start("dibs", "run", "deploy", "-c", `echo $DIBS_TOKEN >token; until [ -e finish ]; do sleep 0.05; done`)
	token := w.read("token")

	server.Kill()
	server.Restart()
	if back := w.awaitClaims("deploy", 1, 0).Holders[0]; fmt.Sprint(back.Token) != token {
		t.Fatalf("the lock is back with token %d, and had %s", back.Token, token)
	}
	rival := w.start("dibs", "run", "-n", "deploy", "touch", "overlapped")
	other := w.start("dibs", "run", "-n", "other", "true")
	limited := w.start("dibs", "run", "-w", "0.1", "another", "true")
	doctor := w.start("dibs", "doctor")

	limited.exits(69).says("may have forgotten locks")
	doctor.exits(0).says("may have forgotten locks")
	other.exits(0).says("dibs: waiting:")
	rival.exits(75)
	w.absent("overlapped")
	w.write("finish", "")
	holder.exits(0).says("")
}

func TestABadRecoveryIsRefusedByName(t *testing.T) {
	t.Parallel()
	w, nowhere := newWorld(t, ""), rig.Addr(rig.FreePort(t))
	for _, scheme := range []string{"redis", "postgres", "mysql", "nats"} {
		for _, value := range []string{"soon", "15", "-1s", "25h"} {
			w.start("dibs", "run", "--url", scheme+"://"+nowhere+"/0?recovery="+value, "a", "true").exits(64).says("recovery")
		}
	}
}
