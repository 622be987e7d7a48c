package redislock_test

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// wantFinding checks one finding's verdict, and that its detail or cure has text.
func wantFinding(t *testing.T, url, check string, verdict driver.Verdict, text string) {
	t.Helper()
	findings := openDriver(t, url).Diagnose(t.Context())
	for _, f := range findings {
		if f.Check == check && f.Verdict == verdict && strings.Contains(f.Detail+f.Cure, text) {
			return
		}
	}
	t.Errorf("want %s to be %s with %q, got %+v", check, verdict, text, findings)
}

func TestDiagnoseFindsEvictionAndLostWrites(t *testing.T) {
	t.Parallel()
	safe := redisrig.Start(t, "--appendonly", "yes", "--appendfsync", "always", "--maxmemory", "100mb")
	for _, check := range []string{"eviction", "persistence", "replication", "scripts", "proxy", "channels", "clock", "recovery"} {
		wantFinding(t, safe.URL(), check, driver.OK, "")
	}
	wantFinding(t, addUser(safe, "app", "-config"), "persistence", driver.Unknown, "NOPERM")
	safe.Must("CONFIG", "SET", "appendfsync", "everysec")
	wantFinding(t, safe.URL(), "persistence", driver.Warning, "everysec")

	cache := redisrig.Start(t, "--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru")
	wantFinding(t, cache.URL(), "eviction", driver.Warning, "volatile-lru")
	wantFinding(t, cache.URL(), "persistence", driver.Warning, "no append-only file")
	cache.Must("CONFIG", "SET", "maxmemory", "0")
	wantFinding(t, cache.URL(), "eviction", driver.OK, "no maxmemory")
}

func TestDiagnoseTellsOfARecoveryAndOfEvictionsAndWritesNothing(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t, append(withUser, "--maxmemory-policy", "allkeys-lru")...)
	url := fullAccess.url(server.Addr)
	wantFinding(t, url, "persistence", driver.Warning, "tickets and Once records")
	wantFinding(t, server.URL()+"?recovery=0", "recovery", driver.Warning, "recovery is off")
	wantFinding(t, withoutInfo.url(server.Addr), "recovery", driver.Warning, "allow INFO")
	if keys := server.Must("KEYS", "*"); len(keys) > 0 {
		t.Fatalf("it wrote %q", keys)
	}
	wantGrant(t, openDriver(t, url), "n")
	server.Must("SAVE")
	server.Restart()
	wantFinding(t, url, "recovery", driver.Warning, "may have forgotten")
	evictAll(server)
	wantFinding(t, url, "recovery", driver.Failed, "is evicting")
	wantFinding(t, url+"&eviction=allow", "eviction", driver.Warning, "grant it again")
}

func TestDiagnoseFindsReplicasThatGrantsDoNotWaitFor(t *testing.T) {
	t.Parallel()
	primary, replica := redisrig.Start(t), redisrig.Start(t)
	replica.Follow(primary)
	wantFinding(t, primary.URL(), "replication", driver.Warning, "?replicas=1")
	wantFinding(t, primary.URL()+"?replicas=1", "replication", driver.OK, "all 1")
	wantFinding(t, primary.URL()+"?replicas=2", "replication", driver.Failed, "1 are connected")
	wantFinding(t, replica.URL(), "replication", driver.Failed, "is a replica")
	noWait := addUser(primary, "app", "-wait") + "?replicas=1"
	wantFinding(t, noWait, "replication", driver.Failed, "WAIT")
	wantErr(t, openSession(t, noWait).try("n"), driver.ErrUnavailable, "needs WAIT")
}

func TestDiagnoseFindsWhatIsDenied(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	noScripts := addUser(server, "a", "-@scripting")
	wantFinding(t, noScripts, "scripts", driver.Failed, "?scripts=off")
	wantFinding(t, noScripts+"?scripts=off", "scripts", driver.OK, "not used")
	wantFinding(t, addUser(server, "b", "resetchannels"), "channels", driver.Warning, "&lock:*")
	wantFinding(t, addUser(server, "c", "-publish"), "channels", driver.Warning, "PUBLISH")
	wantFinding(t, addUser(server, "d", "resetchannels", "&lock:*"), "channels", driver.OK, "")
	wantFinding(t, addUser(server, "f", "resetkeys", "~other:*"), "scripts", driver.Failed, "~lock:*")
	blind := addUser(server, "e", "-info", "-config", "-client", "-time")
	for _, check := range []string{"eviction", "persistence", "replication", "clock"} {
		wantFinding(t, blind, check, driver.Unknown, "NOPERM")
	}
}

func TestDiagnoseNamesTheShardAtFault(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	wantFinding(t, cluster.URL(), "channels", driver.OK, "")
	cache := cluster.Servers[1]
	cache.Must("CONFIG", "SET", "maxmemory", "100mb")
	cache.Must("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	wantFinding(t, cluster.URL(), "eviction", driver.Warning, cache.Addr+": maxmemory-policy")
	cluster.Servers[2].Freeze()
	wantFinding(t, cluster.URL(), "scripts", driver.Unknown, cluster.Servers[2].Addr)
}

func TestDiagnoseOfASilentServerEndsAndKnowsNothing(t *testing.T) {
	t.Parallel()
	proxy := rig.NewProxy(t, redisrig.Start(t).Addr)
	proxy.BlackHole()
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr, ReadTimeout: -1, MaxRetries: 100})
	defer client.Close()
	store, err := driver.Attach(redislock.New(client), deaf)
	must(t, err)
	defer store.Close()
	for _, f := range store.Diagnose(t.Context()) {
		if f.Verdict != driver.Unknown {
			t.Errorf("%+v", f)
		}
	}
}
