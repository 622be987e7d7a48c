package redisrig

import (
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/testkit/rig"
)

const (
	slots  = 16384
	shards = 3
)

// Cluster is three primaries, and with Options.Replicas a replica of each:
// Servers[i+3] starts as that of Servers[i]. A shard that is down leaves the
// others serving.
type Cluster struct {
	topology
}

// StartCluster runs a cluster, and waits until every node serves.
func StartCluster(t rig.T, options Options) *Cluster {
	t.Helper()
	c := &Cluster{newTopology(t, options)}
	for i := range shards {
		command := []string{"CLUSTER", "ADDSLOTS"}
		for slot := i * slots / shards; slot < (i+1)*slots/shards; slot++ {
			command = append(command, strconv.Itoa(slot))
		}
		c.addNode(i + 1).Must(command...)
	}
	if options.Replicas {
		for range shards {
			c.addNode(0)
		}
		c.awaitEach("knows the others", c.knowsAll)
		for i, replica := range c.Servers[shards:] {
			replica.Must("CLUSTER", "REPLICATE", c.Servers[i].nodeID())
		}
		for i, replica := range c.Servers[shards:] {
			replica.AwaitSync(c.Servers[i])
		}
	}
	c.awaitEach("knows the replicas", func(s *Server) error {
		nodes, err := s.Do("CLUSTER", "NODES")
		if err == nil && strings.Count(nodes[0], "slave") != len(c.Servers)-shards {
			return errors.New(nodes[0])
		}
		return err
	})
	c.AwaitServing()
	return c
}

// AwaitServing waits until every node serves.
func (c *Cluster) AwaitServing() {
	c.t.Helper()
	c.awaitEach("serves", serves)
}

// serves counts the slots, as the state is "ok" before a node has heard of them all.
func serves(s *Server) error {
	state, known := s.field("cluster_state", "CLUSTER", "INFO"), s.field("cluster_slots_ok", "CLUSTER", "INFO")
	if state != "ok" || known != strconv.Itoa(slots) {
		return fmt.Errorf("its state is %q, with %s slots", state, known)
	}
	return nil
}

// AddPrimary adds a node without slots, and waits until all know it.
func (c *Cluster) AddPrimary() *Server {
	c.t.Helper()
	s := c.addNode(0)
	c.awaitEach("knows the others", c.knowsAll)
	c.AwaitServing()
	return s
}

func (c *Cluster) addNode(epoch int) *Server {
	c.t.Helper()
	args := []string{
		"--cluster-enabled", "yes", "--cluster-node-timeout", c.failAfter(),
		"--cluster-require-full-coverage", "no", "--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no",
	}
	var busPort []string
	// Redis 6 has no such setting, and takes its port plus 10000.
	if version, _ := exec.Command(program(c.t), "--version").Output(); !strings.Contains(string(version), " v=6.") {
		busPort = []string{strconv.Itoa(rig.FreePort(c.t))}
		args = append(args, "--cluster-port", busPort[0])
	}
	s := c.addServer(args...)
	if epoch > 0 {
		s.Must("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(epoch))
	}
	for _, peer := range c.Servers[:len(c.Servers)-1] {
		peer.Must(append([]string{"CLUSTER", "MEET", "127.0.0.1", strconv.Itoa(s.Port)}, busPort...)...)
	}
	return s
}

func (c *Cluster) knowsAll(s *Server) error {
	nodes, err := s.Do("CLUSTER", "NODES")
	if err == nil && (strings.Count(nodes[0], " connected") != len(c.Servers) || strings.Contains(nodes[0], "handshake")) {
		return errors.New(nodes[0])
	}
	return err
}

func (c *Cluster) awaitEach(what string, check func(*Server) error) {
	c.t.Helper()
	for _, s := range c.Servers {
		rig.Eventually(c.t, s.Addr+" "+what, func() error { return check(s) })
	}
}

func (s *Server) nodeID() string { return s.Must("CLUSTER", "MYID")[0] }

// Addrs returns the addresses of all nodes.
func (c *Cluster) Addrs() []string { return addrs(c.Servers) }

// URL is the dibs URL. It has a query only with TLS.
func (c *Cluster) URL() string { return c.url("cluster", c.Addrs(), "", url.Values{}) }

// Primaries returns the nodes that answer and are not replicas.
func (c *Cluster) Primaries() []*Server {
	return slices.DeleteFunc(slices.Clone(c.Servers), func(s *Server) bool { return s.Info("role") != "master" })
}

// Slot returns the slot of a key.
func (c *Cluster) Slot(key string) (slot int) {
	c.t.Helper()
	rig.Eventually(c.t, "a node answers", func() (err error) {
		for _, s := range c.Servers {
			var reply []string
			if reply, err = s.Do("CLUSTER", "KEYSLOT", key); err == nil {
				slot, err = strconv.Atoi(reply[0])
				break
			}
		}
		return err
	})
	return slot
}

// Owner waits until exactly one of the nodes that answer claims the slot, and returns it.
func (c *Cluster) Owner(slot int) *Server {
	c.t.Helper()
	var owners []*Server
	rig.Eventually(c.t, fmt.Sprintf("slot %d has one owner", slot), func() error {
		owners = slices.DeleteFunc(slices.Clone(c.Servers), func(s *Server) bool { return !s.owns(slot) })
		if len(owners) != 1 {
			return fmt.Errorf("it has %d", len(owners))
		}
		return nil
	})
	return owners[0]
}

func (s *Server) owns(slot int) bool {
	nodes, _ := s.Do("CLUSTER", "NODES")
	_, own, _ := strings.Cut(strings.Join(nodes, ""), "myself,master")
	own, _, _ = strings.Cut(own, "\n")
	_, ranges, _ := strings.Cut(own, "connected")
	for text := range strings.FieldsSeq(ranges) {
		var first, last int
		if n, _ := fmt.Sscanf(text, "%d-%d", &first, &last); n > 0 && first <= slot && slot <= max(first, last) {
			return true
		}
	}
	return false
}

// Failover kills a primary, and returns its replica once the cluster has promoted that.
func (c *Cluster) Failover(primary *Server) *Server {
	c.t.Helper()
	slot := 0
	for ; !primary.owns(slot); slot += slots / shards / 2 {
		if slot >= slots {
			c.t.Fatalf("%s owns no shard", primary.Addr)
		}
	}
	primary.Kill()
	return c.Owner(slot)
}

// Migration is a slot on its way to another primary.
type Migration struct {
	cluster  *Cluster
	slot     string
	from, to *Server
}

// MoveSlot gives a slot, with its keys, to another primary.
func (c *Cluster) MoveSlot(slot int, to *Server) {
	c.t.Helper()
	c.BeginMove(slot, to).Finish()
}

// BeginMove marks a slot as migrating, and moves no key yet.
func (c *Cluster) BeginMove(slot int, to *Server) *Migration {
	c.t.Helper()
	m := &Migration{c, strconv.Itoa(slot), c.Owner(slot), to}
	to.Must("CLUSTER", "SETSLOT", m.slot, "IMPORTING", m.from.nodeID())
	m.from.Must("CLUSTER", "SETSLOT", m.slot, "MIGRATING", to.nodeID())
	return m
}

// MoveKeys moves some of the slot's keys.
func (m *Migration) MoveKeys(keys ...string) {
	m.cluster.t.Helper()
	command := []string{"MIGRATE", "127.0.0.1", strconv.Itoa(m.to.Port), "", "0", "5000"}
	if m.to.password != "" {
		command = append(command, "AUTH", m.to.password)
	}
	m.from.Must(slices.Concat(command, []string{"KEYS"}, keys)...)
}

// Finish moves the remaining keys, and tells the primaries of the new owner.
func (m *Migration) Finish() {
	m.cluster.t.Helper()
	for {
		keys := m.from.Must("CLUSTER", "GETKEYSINSLOT", m.slot, "100")
		if len(keys) == 0 {
			break
		}
		m.MoveKeys(keys...)
	}
	owner := m.to.nodeID()
	for _, s := range append([]*Server{m.to, m.from}, m.cluster.Primaries()...) {
		s.Must("CLUSTER", "SETSLOT", m.slot, "NODE", owner)
	}
}
