package natsrig

import (
	"fmt"
	"strings"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// Cluster is three servers, whose routes to each other can be cut.
type Cluster struct {
	Servers map[string]*Server // by name

	routes map[string][]*rig.Proxy // to and from each server
}

// StartCluster returns once the servers run. JetStream answers when they have chosen a leader.
func StartCluster(t rig.T) *Cluster {
	t.Helper()
	c := &Cluster{Servers: map[string]*Server{}, routes: map[string][]*rig.Proxy{}}
	listen := map[string]string{}
	for _, name := range []string{"a", "b", "c"} {
		listen[name] = rig.Addr(rig.FreePort(t))
	}
	for from := range listen {
		// Servers also dial the address that another advertises, which would get round a cut.
		nowhere := rig.NewProxy(t, listen[from])
		nowhere.BlackHole()
		var urls []string
		for to := range listen {
			if to != from {
				route := rig.NewProxy(t, listen[to])
				c.routes[from], c.routes[to] = append(c.routes[from], route), append(c.routes[to], route)
				urls = append(urls, "nats://"+route.Addr)
			}
		}
		c.Servers[from] = start(t, "/varz", []string{
			"--name=" + from, "--cluster_name=dibs", "--cluster=nats://" + listen[from], "--routes=" + strings.Join(urls, ","),
			Config(t, fmt.Sprintf("cluster { advertise: %q }", nowhere.Addr)),
		})
	}
	return c
}

// Cut parts a server from the other two. Its clients still reach it.
func (c *Cluster) Cut(name string) {
	for _, route := range c.routes[name] {
		route.BlackHole()
	}
}

// Heal undoes Cut.
func (c *Cluster) Heal(name string) {
	for _, route := range c.routes[name] {
		route.Heal()
	}
}
