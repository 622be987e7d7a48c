package main

import (
	"path/filepath"
	"strings"
	"time"

	_ "github.com/dibs/dibs/backend/sqlitelock"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// store is a running store, which can take a few hundred clients.
type store struct {
	title string // of the case that runs on it
	url   string
	addrs []string // of its servers, as the URL has them
	peers func(workload, route) []contender

	// Optional:
	serverCPU func() time.Duration // what the servers have used so far
	warmUp    time.Duration        // the load that the server needs before it runs at full speed
	hangNode  func(rig.T)          // has one server accept connections and answer nothing, until clean-up
}

var starters = map[string]func(rig.T) store{
	"redis": startRedis, "cluster": startCluster, "redlock": startRedlock,
	"postgres": startPostgres, "mariadb": startMariaDB, "mysql": startMySQL, "sqlite": startSQLite,
	"zookeeper": startZooKeeper, "etcd": startEtcd,
}

func startSQLite(t rig.T) store { return store{url: "sqlite:" + filepath.Join(rig.Dir(t), "locks.db")} }

func (s store) cpu() time.Duration {
	if s.serverCPU == nil {
		return 0
	}
	return s.serverCPU()
}

// route rewrites the servers' addresses in a URL, or any other text, to those that a client is to use.
type route func(text string) string

func direct(text string) string { return text }

// network is a proxy before each of a store's servers.
type network struct {
	proxies []*rig.Proxy
	route   route
}

func (s store) proxied(t rig.T) (n network) {
	var swaps []string
	for _, addr := range s.addrs {
		proxy := rig.NewProxy(t, addr)
		n.proxies, swaps = append(n.proxies, proxy), append(swaps, addr, proxy.Addr)
	}
	n.route = strings.NewReplacer(swaps...).Replace
	return n
}

func (n network) each(act func(*rig.Proxy)) {
	for _, proxy := range n.proxies {
		act(proxy)
	}
}

func (n network) delayed(roundTrip time.Duration) network {
	n.each(func(p *rig.Proxy) { p.Delay(roundTrip) })
	return n
}

// roundTrips is the count so far, for one server on average.
func (n network) roundTrips() (count float64) {
	n.each(func(p *rig.Proxy) { count += float64(p.RoundTrips()) / float64(len(n.proxies)) })
	return count
}
