package natsrig

import (
	"maps"
	"slices"
	"strings"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// Cluster is three servers.
type Cluster struct {
	Servers map[string]*Server // by name
}

// StartCluster returns once the servers run. JetStream answers when they have chosen a leader.
func StartCluster(t rig.T) *Cluster {
	t.Helper()
	listen := map[string]string{}
	for _, name := range []string{"a", "b", "c"} {
		listen[name] = "nats://" + rig.Addr(rig.FreePort(t))
	}
	routes := strings.Join(slices.Collect(maps.Values(listen)), ",")
	c := &Cluster{Servers: map[string]*Server{}}
	for name, url := range listen {
		c.Servers[name] = start(t, "/varz", []string{"--name=" + name, "--cluster_name=dibs", "--cluster=" + url, "--routes=" + routes})
	}
	return c
}
