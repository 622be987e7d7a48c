package zklock_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig/zkrig"
)

// startCurator runs an InterProcessMutex in a JVM. tell sends it a command, and want checks its next answer.
func startCurator(t *testing.T, addr, path string) (tell, want func(string)) {
	java := zkrig.Java(t, "zookeeper", "curator-client", "curator-framework", "curator-recipes", "guava")
	cmd := exec.CommandContext(t.Context(), java.Path, append(java.Args, "testdata/CuratorMutex.java", addr, path)...)
	cmd.Stderr = os.Stderr
	commands, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	answers := bufio.NewScanner(output)
	tell = func(command string) {
		_, err := fmt.Fprintln(commands, command)
		must(t, err)
	}
	want = func(answer string) {
		t.Helper()
		answers.Scan()
		if answers.Text() != answer {
			t.Fatalf("Curator says %q, want %q", answers.Text(), answer)
		}
	}
	return tell, want
}

func TestG1_G8_CuratorAndDibsExcludeEachOtherInOneQueue(t *testing.T) {
	addr, root := setUp(t)
	c := client(t, addr, root)
	tell, want := startCurator(t, addr, root+"/job")
	for _, mode := range []dibs.Option{{}, dibs.WithShared(), dibs.WithLimit(3)} {
		lease := acquire(t, c, "job", mode)
		tell("try")
		want("busy")
		until(t, "Curator has left the queue", func() bool { return len(inspect(t, c, "job").Waiters) == 0 })

		tell("lock")
		until(t, "Curator waits", func() bool { return len(inspect(t, c, "job").Waiters) == 1 })
		pending := enqueue(t, c, "job", mode)
		must(t, lease.Release(t.Context()))
		want("held")
		wantBusy(t, c, "job", mode)
		if status := inspect(t, c, "job"); len(pending) > 0 || len(status.Holders) != 1 || !status.Holders[0].Foreign || len(status.Waiters) != 1 {
			t.Fatalf("while Curator holds it, the lock is %+v", status)
		}

		tell("unlock")
		want("free")
		must(t, granted(t, pending).Release(t.Context()))
	}
}
