package etcdlock_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

func findings(t *testing.T, d driver.Driver) map[string]driver.Finding {
	byCheck := map[string]driver.Finding{}
	for _, f := range d.Diagnose(t.Context()) {
		byCheck[f.Check] = f
	}
	return byCheck
}

func wantFinding(t *testing.T, url, check string, verdict driver.Verdict, words string) {
	t.Helper()
	d, _ := openDriver(t, url)
	if f := findings(t, d)[check]; f.Verdict != verdict || !strings.Contains(f.Detail+f.Cure, words) {
		t.Errorf("%s is %+v, want %s with %q", check, f, verdict, words)
	}
}

func TestDoctorIsContentWithANewClusterThatCompactsItself(t *testing.T) {
	t.Parallel()
	cluster := etcdrig.StartCluster(t, "--auto-compaction-retention=1h")
	d, _ := openDriver(t, cluster.URL())
	for _, f := range d.Diagnose(t.Context()) {
		if f.Verdict != driver.OK {
			t.Errorf("%+v", f)
		}
	}
}

func TestG11_DoctorNamesWhatIsAmiss(t *testing.T) {
	t.Parallel()
	server, slow, down := etcdrig.Start(t), etcdrig.Start(t, "--election-timeout=3000"), rig.Addr(rig.FreePort(t))
	wantFinding(t, server.URL(), "members", driver.Warning, "run three")
	wantFinding(t, slow.URL(), "ttl", driver.Warning, "at least 5 s")
	wantFinding(t, "etcd://"+server.Addr+","+down, "endpoints", driver.Warning, down)
	wantFinding(t, "etcd://"+server.Addr+","+slow.Addr, "endpoints", driver.Failed, "different clusters")
}

func TestDoctorIsNotContentWithOneCompactionByHand(t *testing.T) {
	server, raw := setUp(t, "--quota-backend-bytes=4000000", "--auto-compaction-retention=0")
	must(t, errOf(raw.Put(t.Context(), "k", "v")))
	must(t, errOf(raw.Compact(t.Context(), 2)))
	wantFinding(t, server.URL(), "compaction", driver.Unknown, "--auto-compaction-retention")

	for range 110 { // small values, since each commit copies its last page and the copies count toward the quota
		must(t, errOf(raw.Put(t.Context(), "k", strings.Repeat("x", 20_000))))
	}
	d, _ := openDriver(t, server.URL())
	rig.Eventually(t, "doctor warns of the quota", func() error {
		if f := findings(t, d)["compaction"]; f.Verdict != driver.Warning || !strings.Contains(f.Detail, "of its 4 MB") {
			return fmt.Errorf("it says %+v", f)
		}
		return nil
	})
}
