package etcdrig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// Cluster is three members, which wait for their disks. A member's Restart returns
// once its port is open, which may be before it serves: Leader and AwaitAll wait for that.
type Cluster struct {
	Servers []*Server

	t     rig.T
	links map[*Server][]*rig.Proxy // those that carry a member's traffic to and from its peers
}

// StartCluster runs three members, with flags as for Start, and waits until all of
// them serve.
func StartCluster(t rig.T, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, links: map[*Server][]*rig.Proxy{}}
	var doors, members []string
	for i := range 3 {
		c.Servers, doors = append(c.Servers, newServer(t)), append(doors, rig.Addr(rig.FreePort(t)))
		members = append(members, fmt.Sprintf("%d=http://%s", i, doors[i]))
	}
	for i, s := range c.Servers {
		routes := map[string]string{}
		for j, caller := range c.Servers {
			if caller != s {
				link := rig.NewProxy(t, s.peerAddr)
				c.links[s], c.links[caller] = append(c.links[s], link), append(c.links[caller], link)
				routes["X-Peerurls: http://"+doors[j]] = link.Addr
			}
		}
		listenForPeers(t, doors[i], routes, s.peerAddr)
	}
	for i, s := range c.Servers {
		s.start(strconv.Itoa(i), "http://"+doors[i], append([]string{"--initial-cluster=" + strings.Join(members, ",")}, flags...), func() error {
			conn, err := net.Dial("tcp", s.Addr)
			if err != nil {
				return err
			}
			return conn.Close()
		})
	}
	c.AwaitAll()
	return c
}

// listenForPeers listens on the one address by which all peers know a member. It forwards each connection to
// the proxy for its caller, whom a header of the first request names.
func listenForPeers(t rig.T, addr string, routes map[string]string, otherwise string) {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	serve := func(caller net.Conn) {
		defer func() { _ = caller.Close() }()
		first, target := make([]byte, 4096), otherwise
		n, _ := caller.Read(first)
		for header, route := range routes {
			if bytes.Contains(first[:n], []byte(header)) {
				target = route
			}
		}
		member, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(member, io.MultiReader(bytes.NewReader(first[:n]), caller))
			_ = member.Close()
		}()
		_, _ = io.Copy(caller, member)
	}
	go func() {
		for caller, err := listener.Accept(); err == nil; caller, err = listener.Accept() {
			go serve(caller)
		}
	}()
}

// Addrs returns the members' client addresses.
func (c *Cluster) Addrs() (addrs []string) {
	for _, s := range c.Servers {
		addrs = append(addrs, s.Addr)
	}
	return addrs
}

// URL is the dibs URL of the whole cluster.
func (c *Cluster) URL() string { return "etcd://" + strings.Join(c.Addrs(), ",") + Prefix }

// Leader waits until exactly one member leads, and returns it.
func (c *Cluster) Leader() *Server {
	c.t.Helper()
	var leaders []*Server
	rig.Eventually(c.t, "the cluster has one leader", func() error {
		leaders = slices.DeleteFunc(slices.Clone(c.Servers), func(s *Server) bool {
			leads, _ := s.Metric("etcd_server_is_leader")
			return leads != 1
		})
		if len(leaders) != 1 {
			return fmt.Errorf("it has %d", len(leaders))
		}
		return nil
	})
	return leaders[0]
}

// Followers waits for a leader, and returns the other members.
func (c *Cluster) Followers() []*Server {
	c.t.Helper()
	leader := c.Leader()
	return slices.DeleteFunc(slices.Clone(c.Servers), func(s *Server) bool { return s == leader })
}

// AwaitAll waits until every member serves.
func (c *Cluster) AwaitAll() {
	c.t.Helper()
	rig.Eventually(c.t, "every member serves", func() (failures error) {
		for _, s := range c.Servers {
			failures = errors.Join(failures, s.Healthy())
		}
		return failures
	})
}

// Isolate holds back all traffic between s and its peers until Heal. Its clients
// still reach it.
func (c *Cluster) Isolate(s *Server) {
	for _, link := range c.links[s] {
		link.BlackHole()
	}
}

// Heal ends every Isolate.
func (c *Cluster) Heal() {
	for _, links := range c.links {
		for _, link := range links {
			link.Heal()
		}
	}
}
