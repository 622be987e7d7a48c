package main

import (
	"context"
	"io"
	"log"
	"time"

	"github.com/go-zookeeper/zk"

	_ "github.com/dibs/dibs/backend/zklock"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/zkrig"
)

// startZooKeeper undoes what the rig changes for quick tests. Like the rig it sets no limit on connections,
// since all clients here have one address.
func startZooKeeper(t rig.T) store {
	server := zkrig.Start(t, "forceSync=yes", "tickTime=2000", "preAllocSize=65536", "maxSessionTimeout=3600000",
		"-XX:TieredStopAtLevel=4", "-Xmx1g", "-Dznode.container.checkIntervalMs=60000")
	return store{
		url: server.URL(), addrs: []string{server.Addr}, warmUp: 2 * time.Second, // for the JVM to compile what a contender uses
		peers: func(_ workload, via route) []contender { return []contender{viaZKLock(via(server.Addr))} },
	}
}

// viaZKLock is go-zookeeper's own recipe, which gives no token and cannot be cancelled.
func viaZKLock(addr string) contender {
	return contender{"zk.Lock", func(t rig.T) lockFunc {
		conn, _, err := zk.Connect([]string{addr}, peerTTL, zk.WithLogger(log.New(io.Discard, "", 0)))
		check(t, err)
		t.Cleanup(conn.Close)
		return func(_ context.Context, name string, inside func()) error {
			lock := zk.NewLock(conn, zkrig.Root+"/"+name, zk.WorldACL(zk.PermAll))
			if err := lock.Lock(); err != nil {
				return err
			}
			inside()
			return lock.Unlock()
		}
	}}
}
