package mixed

import (
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"testing"

	"github.com/dibs/dibs/e2e/mixed/peer"
	"github.com/dibs/dibs/internal/testkit/released"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// version is a running peer.
type version struct {
	name string
	*rpc.Client
}

func (v version) isFirst() bool { return v.name == released.First }

func startCheckout(t *testing.T) version {
	ours, theirs := net.Pipe()
	go peer.Serve(theirs)
	v := version{"checkout", rpc.NewClient(ours)}
	t.Cleanup(func() { _ = v.Close() })
	return v
}

func startRelease(t *testing.T, commit string) version {
	files := map[string]string{"e2e/guest/main.go": "e2e/mixed/testdata/later.go", "e2e/mixed/peer": "e2e/mixed/peer"}
	if commit == released.First {
		files = map[string]string{"e2e/guest/main.go": "e2e/mixed/testdata/first.go", "e2e/mixed/peer/peer.go": "e2e/mixed/peer/peer.go"}
	}
	cmd := exec.CommandContext(t.Context(), released.Build(t, commit, "e2e/guest", files))
	cmd.Stderr = os.Stderr
	requests, err := cmd.StdinPipe()
	must(t, err)
	replies, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Cancel = requests.Close
	cmd.WaitDelay = rig.Timeout
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return version{commit, rpc.NewClient(peer.Streams{ReadCloser: replies, Writer: requests})}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
