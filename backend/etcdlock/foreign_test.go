package etcdlock_test

import (
	"context"
	"iter"
	"os"
	"os/exec"
	"strings"
	"testing"

	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// followHolders returns a function that waits for Watch to yield, and gives the one holder.
func followHolders(t *testing.T, locks *dibs.Client, name string) func() dibs.Claim {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	t.Cleanup(cancel)
	next, stop := iter.Pull2(locks.Watch(ctx, name))
	t.Cleanup(stop)
	return func() dibs.Claim {
		t.Helper()
		status, err, _ := next()
		if err != nil || len(status.Holders) != 1 {
			t.Fatalf("Watch yields %+v, %v", status, err)
		}
		return status.Holders[0]
	}
}

func TestWatchSeesEtcdctlPassTheLockOnAndErrorsNameItsKey(t *testing.T) {
	server, _ := setUp(t)
	locks, spec := open(t, server.URL()), server.Ctl("lock", under+"job")
	var contenders []*exec.Cmd
	for i := range 2 {
		ctl := exec.CommandContext(t.Context(), spec.Path, spec.Args...)
		must(t, ctl.Start())
		t.Cleanup(func() { _ = ctl.Wait() })
		contenders = append(contenders, ctl)
		awaitClaims(t, locks, "job", i+1)
	}
	nextHolder := followHolders(t, locks, "job")
	first := nextHolder()
	must(t, contenders[0].Process.Signal(os.Interrupt))
	second := nextHolder()
	if !second.Foreign || second.Label == "" || second.Label == first.Label {
		t.Fatalf("%+v follows %+v", second, first)
	}
	err := errOf(locks.TryAcquire(t.Context(), "job"))
	wantErr(t, err, dibs.ErrBusy, "another program", second.Label)
	if strings.Contains(err.Error(), "pid") {
		t.Fatal(err)
	}
}

func TestTheLeaderOfAnElectionIsNamedByItsProposal(t *testing.T) {
	server, raw := setUp(t)
	session, err := concurrency.NewSession(raw)
	must(t, err)
	t.Cleanup(func() { _ = session.Close() })
	must(t, concurrency.NewElection(session, under+"job").Campaign(t.Context(), "web-1"))
	wantErr(t, errOf(open(t, server.URL()).TryAcquire(t.Context(), "job")), dibs.ErrBusy, `another program ("web-1")`)
}
