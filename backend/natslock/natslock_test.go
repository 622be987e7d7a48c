package natslock

import (
	"context"
	"encoding/json"
	"go/build"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/caslock"
	"github.com/dibs/dibs/backend/caslock/castest"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig/natsrig"
)

func openStore(t *testing.T, url string) *store {
	opened, err := open(t.Context(), url)
	must(t, err)
	s := opened.(*store)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestConformance(t *testing.T) {
	url := natsrig.Start(t).URL()
	castest.Run(t, func(t *testing.T) caslock.Store { return openStore(t, url) })
}

func TestG13_Recovery(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"older", "empty"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			server := natsrig.Start(t)
			forgetful := drivertest.Forgetful{Forget: server.Forget, Backend: func(t *testing.T, recovery time.Duration) dibs.Backend {
				return caslock.New(openStore(t, server.URL()), caslock.WithRecovery(recovery))
			}}
			if way == "older" {
				forgetful.Snapshot = server.Snapshot
			}
			drivertest.RunRecovery(t, forgetful)
		})
	}
}

func TestG13_AVersionFromBeforeARestartMatchesNoRevisionAfterIt(t *testing.T) {
	t.Parallel()
	server := natsrig.Start(t)
	s := openStore(t, server.URL())
	before, _, err := s.Swap(t.Context(), "k", "", []byte("before"))
	must(t, err)
	server.Forget()
	after, _, err := openStore(t, server.URL()).Swap(t.Context(), "k", "", []byte("after"))
	must(t, err)
	if parseVersion(after).revision != parseVersion(before).revision {
		t.Fatalf("the revision of %q does not repeat in %q", before, after)
	}
	eventually(t, "the store answers", func(ctx context.Context) error {
		_, swapped, err := s.Swap(ctx, "k", before, []byte("late"))
		if swapped {
			t.Error("a swap overwrites a value that it has not read")
		}
		return err
	})
}

func TestItUsesOnlyThePublicAPI(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	must(t, err)
	if strings.Contains(strings.Join(pkg.Imports, " "), "/internal/") {
		t.Errorf("it imports %q", pkg.Imports)
	}
}

// load returns the URL of a server whose bucket has the samples.
func load(t *testing.T, samples ...string) string {
	url := natsrig.Start(t).URL()
	bucket, err := admin(t, url).CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "dibs"})
	must(t, err)
	for _, path := range samples {
		text, err := os.ReadFile(path)
		must(t, err)
		var sample map[string]string
		must(t, json.Unmarshal(text, &sample))
		for key, value := range sample {
			_, err := bucket.PutString(t.Context(), key, value)
			must(t, err)
		}
	}
	return url
}

func TestFormat1IsRead(t *testing.T) {
	t.Parallel()
	locks := client(t, load(t, "testdata/format1.json"))
	must(t, locks.Do(t.Context(), "new", nothing))
	if status, err := locks.Inspect(t.Context(), "deploy"); len(status.Holders) != 1 || status.Holders[0].Label != "deploy.sh" {
		t.Errorf("the lock reads as %+v, %v", status, err)
	}
}

func TestMark1IsRead(t *testing.T) {
	t.Parallel()
	wantRecovery(t, client(t, load(t, "testdata/mark1.json")+"?recovery=100ms"), "n")
}

func TestADeletedKeyLeavesNoMessage(t *testing.T) {
	t.Parallel()
	url := natsrig.Start(t).URL()
	s := openStore(t, url)
	var version string
	for _, value := range [][]byte{{1}, {2}, nil} {
		var err error
		version, _, err = s.Swap(t.Context(), "k", version, value)
		must(t, err)
	}
	stream, err := admin(t, url).Stream(t.Context(), "KV_dibs")
	must(t, err)
	if n := stream.CachedInfo().State.Msgs; n != 0 {
		t.Errorf("%d messages are left", n)
	}
}
