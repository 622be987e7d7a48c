package redisrig

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// MasterName is what the sentinels call their primary.
const MasterName = "main"

// Sentinel is a primary and two replicas, in Servers, and three sentinels.
type Sentinel struct {
	topology
	Sentinels []*Server
}

// StartSentinel runs them, and waits until a failover is possible.
func StartSentinel(t rig.T, options Options) *Sentinel {
	t.Helper()
	s := &Sentinel{topology: newTopology(t, options)}
	primary := s.addServer()
	config := fmt.Sprintf("sentinel monitor %[1]s 127.0.0.1 %d 2\nsentinel down-after-milliseconds %[1]s %[3]s\n"+
		"sentinel failover-timeout %[1]s 3000\nsentinel parallel-syncs %[1]s 2\n", MasterName, primary.Port, s.failAfter())
	if options.Password != "" {
		config += fmt.Sprintf("sentinel auth-pass %s %q\n", MasterName, options.Password)
	}
	if options.SentinelPassword != "" {
		config += fmt.Sprintf("requirepass %q\n", options.SentinelPassword)
	}
	for range 2 {
		s.addServer().Must("REPLICAOF", "127.0.0.1", strconv.Itoa(primary.Port))
	}
	config += fmt.Sprintf("sentinel known-replica %[1]s 127.0.0.1 %d\nsentinel known-replica %[1]s 127.0.0.1 %[3]d\n", MasterName, s.Servers[1].Port, s.Servers[2].Port)
	for _, replica := range s.Servers[1:] {
		replica.AwaitSync(primary)
	}
	s.startSentinels(config)
	return s
}

// startSentinels tells them of each other, which saves seconds of discovery.
func (s *Sentinel) startSentinels(common string) {
	s.t.Helper()
	var listens [3][]string
	for i := range listens {
		sentinel, listen := newServer(s.t, s.certFile, s.keyFile)
		sentinel.password = s.options.SentinelPassword
		s.Sentinels, listens[i] = append(s.Sentinels, sentinel), listen
	}
	for i, sentinel := range s.Sentinels {
		lines := []string{common, fmt.Sprintf("sentinel myid %040d", sentinel.Port)}
		for _, peer := range s.Sentinels {
			if peer != sentinel {
				lines = append(lines, fmt.Sprintf("sentinel known-sentinel %s 127.0.0.1 %d %040[2]d", MasterName, peer.Port))
			}
		}
		path := filepath.Join(sentinel.Dir, "sentinel.conf")
		if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
			s.t.Fatalf("%v", err)
		}
		sentinel.start([]string{path, "--sentinel"}, listens[i])
	}
	for _, sentinel := range s.Sentinels {
		rig.Eventually(s.t, "a sentinel reaches its peers and the replicas", func() error {
			peers, peersErr := sentinel.Do("SENTINEL", "SENTINELS", MasterName)
			replicas, replicasErr := sentinel.Do("SENTINEL", "REPLICAS", MasterName)
			if known := strings.Join(append(peers, replicas...), " "); strings.Contains(known, "disconnected") || strings.Count(known, "master-link-status ok") < 2 {
				return errors.New(known)
			}
			return errors.Join(peersErr, replicasErr)
		})
	}
}

// Addrs returns the sentinels' addresses.
func (s *Sentinel) Addrs() []string { return addrs(s.Sentinels) }

// URL is the dibs URL. It has a query only with TLS or a SentinelPassword.
func (s *Sentinel) URL() string {
	query := url.Values{}
	if s.options.SentinelPassword != "" {
		query.Set("sentinel_password", s.options.SentinelPassword)
	}
	return s.url("sentinel", s.Addrs(), "/"+MasterName, query)
}

// Primary waits until the sentinels that answer agree on a primary, and returns it.
func (s *Sentinel) Primary() *Server {
	s.t.Helper()
	return s.AwaitSuccessor(nil)
}

// AwaitSuccessor is Primary for one other than old.
func (s *Sentinel) AwaitSuccessor(old *Server) (primary *Server) {
	s.t.Helper()
	rig.Eventually(s.t, "the sentinels agree on a primary", func() error {
		var ports []string
		for _, sentinel := range s.Sentinels {
			if reply, _ := sentinel.Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", MasterName); len(reply) == 2 {
				ports = append(ports, reply[1])
			}
		}
		ports = slices.Compact(ports)
		primary = s.serverOn(strings.Join(ports, ","))
		if primary == nil || primary == old {
			return fmt.Errorf("they name the ports %v", ports)
		}
		return nil
	})
	return primary
}

// Replicas returns the data servers other than the primary.
func (s *Sentinel) Replicas() []*Server {
	s.t.Helper()
	primary := s.Primary()
	return slices.DeleteFunc(slices.Clone(s.Servers), func(server *Server) bool { return server == primary })
}

// Failover kills the primary, and waits until the sentinels have replaced it.
func (s *Sentinel) Failover() (old, promoted *Server) {
	s.t.Helper()
	old = s.Primary()
	old.Kill()
	return old, s.AwaitSuccessor(old)
}
