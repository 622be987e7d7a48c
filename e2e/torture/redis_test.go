//go:build unix

package torture

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs/e2e/internal/history"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
	"github.com/dibs/dibs/internal/testkit/released"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// persistent has a server write before it answers. To outlast the death of the
// process, that needs no fsync.
var persistent = []string{"--appendonly", "yes", "--appendfsync", "no"}

// onlyOnRequest keeps a loaded machine from causing a failover that the history
// knows nothing of.
const onlyOnRequest = 10 * time.Minute

// startRedis has a server with the eviction policy of many hosted ones.
func startRedis(t *testing.T) target {
	const maxMemory = 128 << 20
	server := redisrig.Start(t, append([]string{"--maxmemory", strconv.Itoa(maxMemory), "--maxmemory-policy", "volatile-lru"}, persistent...)...)
	at := oneRedis(server)
	at.Forgets = true
	at.faults = append(at.faults,
		fault{"restart-empty", func(s *injection) {
			s.wait()
			s.losesWrites(history.Emptied)
			wipe(t, server)
			server.Restart() // at once, while the forgotten leases are valid
		}},
		fault{"restart-older", func(s *injection) { restartOlder(t, s, server) }},
		fault{"eviction", func(s *injection) {
			s.losesWrites(history.RolledBack)
			server.Must("SETRANGE", "ballast", strconv.Itoa(maxMemory), "x")
			time.Sleep(ttl / 10)
			server.Must("DEL", "ballast")
			s.wait()
		}},
	)
	return at
}

func startMixedRedis(t *testing.T) target {
	at := oneRedis(redisrig.Start(t, persistent...))
	at.releases = released.Commits
	return at
}

func oneRedis(server *redisrig.Server) target {
	return target{
		store: store{URL: server.URL(), Pool: "redis", Recovers: true}, servers: []string{server.Addr}, residue: keysOn(server),
		faults: []fault{
			{"crash", func(s *injection) { crash(s, server) }},
			{"freeze", func(s *injection) { freeze(s, server) }},
			{"script-flush", flushScripts(server)},
		},
	}
}

func wipe(t *testing.T, server *redisrig.Server) {
	server.Kill()
	files, err := filepath.Glob(filepath.Join(server.Dir, "appendonly*"))
	must(t, err)
	for _, file := range files {
		must(t, os.RemoveAll(file))
	}
}

// restartOlder brings a server back on what it had written a while before.
func restartOlder(t *testing.T, s *injection, server *redisrig.Server) {
	data, backup := filepath.Join(server.Dir, "appendonlydir"), filepath.Join(server.Dir, "backup")
	server.Freeze()
	must(t, os.CopyFS(backup, os.DirFS(data)))
	server.Thaw()
	s.wait()
	s.losesWrites(history.RolledBack)
	wipe(t, server)
	must(t, os.Rename(backup, data))
	server.Restart()
}

func flushScripts(servers ...*redisrig.Server) func(*injection) {
	return func(s *injection) {
		for _, server := range servers {
			server.Must("SCRIPT", "FLUSH")
		}
		s.wait()
	}
}

// startSentinel starts a Sentinel target. If replicas makes each write wait for every replica, a failover
// excuses no violation.
func startSentinel(t *testing.T, replicas int) target {
	group := redisrig.StartSentinel(t, redisrig.Options{FailAfter: onlyOnRequest})
	replace := func(old *redisrig.Server) {
		rig.Eventually(t, "a sentinel promotes a replica", func() error { // on a loaded machine an attempt can time out
			sentinel := group.Sentinels[0]
			if sentinel.Must("SENTINEL", "GET-MASTER-ADDR-BY-NAME", redisrig.MasterName)[1] != strconv.Itoa(old.Port) {
				return nil
			}
			_, err := sentinel.Do("SENTINEL", "FAILOVER", redisrig.MasterName)
			return cmp.Or(err, errors.New("it has only begun"))
		})
		group.AwaitSuccessor(old)
	}
	rejoin := func() {
		primary := group.Primary()
		for _, replica := range group.Replicas() {
			rig.Eventually(t, "a server is told whom to follow", func() error { // a sentinel may be cutting its connections
				_, err := replica.Do("REPLICAOF", "127.0.0.1", strconv.Itoa(primary.Port))
				return err
			})
			replica.AwaitSync(primary)
		}
	}
	mayLose := func(s *injection, how history.Loss) {
		if replicas == 0 {
			s.losesWrites(how)
		}
	}
	url := group.URL()
	if replicas > 0 {
		url += "?replicas=" + strconv.Itoa(replicas)
	}
	return target{
		store: store{
			URL: url, Seeds: group.Addrs(), MasterName: redisrig.MasterName, Replicas: replicas,
			Recovers: true, Forgets: replicas == 0,
		},
		servers: addresses(group.Servers), residue: keysOn(group.Servers...),
		faults: []fault{
			{"freeze", func(s *injection) { freeze(s, group.Primary()) }},
			{"replica-freeze", func(s *injection) { freeze(s, pick(s, group.Replicas())) }},
			{"failover", func(s *injection) {
				old, lagging := group.Primary(), group.Replicas()
				lag(s, old, lagging, func() { mayLose(s, history.RolledBack) })
				replace(old)
				old.Restart()
				rejoin()
			}},
			{"split-brain", func(s *injection) { // the old primary lives, and serves those who have not heard
				mayLose(s, history.Unrecoverable)
				replace(group.Primary())
				rejoin()
			}},
		},
	}
}

// lag kills a primary that has run ahead of its replicas.
func lag(s *injection, primary *redisrig.Server, replicas []*redisrig.Server, beforeKill func()) {
	for _, replica := range replicas {
		replica.CutReplication()
		defer replica.MendReplication()
	}
	s.wait()
	beforeKill()
	primary.Kill()
}

func startCluster(t *testing.T) target {
	// onlyOnRequest would not do: nodes vote to replace one primary only once in twice that time.
	cluster := redisrig.StartCluster(t, redisrig.Options{FailAfter: 5 * time.Second, Replicas: true, Args: []string{"--cluster-replica-no-failover", "yes"}})
	slotOf := func(name string) int { return cluster.Slot(redisnode.DefaultPrefix + name) }
	shardOf := func(s *injection) (primary, replica *redisrig.Server) {
		primary = cluster.Owner(slotOf(pick(s, contended)))
		i := slices.Index(cluster.Servers, primary)
		return primary, cluster.Servers[(i+len(cluster.Servers)/2)%len(cluster.Servers)]
	}
	promote := func(replica *redisrig.Server, how ...string) {
		rig.Eventually(t, "the replica is promoted", func() error {
			_, err := replica.Do(append([]string{"CLUSTER", "FAILOVER"}, how...)...)
			if within(6*time.Second, func() bool { return replica.Info("role") == "master" }) { // an attempt lapses after 5 s
				return nil
			}
			return errors.Join(err, errors.New(replica.RecentLog()))
		})
	}
	return target{
		store: store{URL: cluster.URL(), Seeds: cluster.Addrs(), Recovers: true, Forgets: true}, servers: cluster.Addrs(), residue: keysOn(cluster.Servers...),
		faults: []fault{
			{"freeze", func(s *injection) {
				primary, _ := shardOf(s)
				freeze(s, primary)
			}},
			{"reshard", func(s *injection) {
				name := pick(s, contended)
				from := cluster.Owner(slotOf(name))
				others := slices.DeleteFunc(cluster.Primaries(), func(p *redisrig.Server) bool { return p == from })
				move := cluster.BeginMove(slotOf(name), pick(s, others))
				if s.IntN(2) == 0 {
					move.MoveKeys(redisnode.DefaultPrefix + name)
				}
				s.wait()
				move.Finish()
				awaitAgreement(t, cluster)
			}},
			{"planned-failover", func(s *injection) {
				primary, replica := shardOf(s)
				rig.Eventually(t, "the primary steps down", func() error {
					promote(replica)
					if within(6*time.Second, func() bool { return primary.Info("role") == "slave" }) {
						return nil
					}
					s.entry.Loss = history.Unrecoverable // Redis at times has two primaries for a while, and undoes the promotion
					t.Logf("a promotion was undone: %s", replica.RecentLog())
					return errors.New(primary.RecentLog())
				})
				s.wait()
				primary.AwaitSync(replica)
				awaitAgreement(t, cluster)
			}},
			{"failover", func(s *injection) {
				primary, replica := shardOf(s)
				lag(s, primary, []*redisrig.Server{replica}, func() { s.losesWrites(history.RolledBack) })
				promote(replica, "FORCE")
				primary.Restart()
				primary.AwaitSync(replica)
				awaitAgreement(t, cluster)
			}},
		},
	}
}

// awaitAgreement waits until all nodes have one map of the slots, as an operator
// does between two changes.
func awaitAgreement(t *testing.T, cluster *redisrig.Cluster) {
	rig.Eventually(t, "the nodes agree", func() error {
		var views []string
		for _, node := range cluster.Servers {
			var view []string
			for _, line := range lines(node.Must("CLUSTER", "NODES")[0]) {
				fields := strings.Fields(line) // id address flags primary ping pong epoch link slots...
				view = append(view, fmt.Sprint(fields[1], fields[3], fields[8:]))
			}
			slices.Sort(view)
			views = append(views, strings.Join(view, "\n"))
		}
		views = slices.Compact(views)
		if len(views) > 1 {
			return fmt.Errorf("their views are %q", views)
		}
		return nil
	})
}

func addresses(servers []*redisrig.Server) (addrs []string) {
	for _, server := range servers {
		addrs = append(addrs, server.Addr)
	}
	return addrs
}

var aboutTheServer = regexp.MustCompile(`\x1f({.*})?(mark|evictions)$`)

// keysOn lists all keys but the token counters, what a server or a Redlock node keeps about
// itself, and what that keeps for a quarter of an hour to refuse late requests.
func keysOn(servers ...*redisrig.Server) func() []string {
	return func() (keys []string) {
		for _, server := range servers {
			keys = append(keys, slices.DeleteFunc(server.Must("KEYS", "*"), func(key string) bool { return isLapsingPromise(server, key) })...)
		}
		return slices.DeleteFunc(keys, func(key string) bool {
			// Tombstones are meant to outlast a run.
			return strings.HasSuffix(key, "token") || aboutTheServer.MatchString(key) || strings.HasPrefix(key, redlockNodeKey) || strings.Contains(key, "tombstones:")
		})
	}
}

// isLapsingPromise recognises what a Once leaves on a Redlock node if a fault comes
// between its two rounds. That has to outlast any request still on its way.
func isLapsingPromise(server *redisrig.Server, key string) bool {
	if !strings.Contains(key, "}promise:"+driver.OncePrefix) {
		return false
	}
	const noExpiry = -1
	left, err := strconv.ParseInt(server.Must("PTTL", key)[0], 10, 64)
	return err == nil && left != noExpiry && left <= (15*time.Minute).Milliseconds()
}
