package zklock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock/internal/zknode"
	"github.com/dibs/dibs/backend/zklock/internal/zksession"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	// otherServersTimeout is how long a first lock waits for servers that may be down.
	otherServersTimeout = time.Second

	// A server numbers its sessions one by one, from its time of start in
	// milliseconds shifted left by 16 bits. So those that it opens together are
	// this close, and those of two servers are not.
	sameServer = 1 << 12

	splitCure = "join the servers in one ensemble, or name only one of them"
)

// tempSession runs requests in a session of their own, and closes it in the background.
func (s *store) tempSession(ctx context.Context, via zksession.Config, requests func(*zksession.Session) error) error {
	_, err := call(ctx, s, nil, func(ctx context.Context) (none struct{}, _ error) {
		conn := zksession.Open(via, defaultTTL, s.client)
		err := conn.Do(ctx, func() error { return requests(conn) })
		if !s.background.Go(conn.Close) {
			conn.Close()
		}
		return none, err
	})
	return err
}

// refuseSeparateServers is for a client that has reached a standalone server. If its
// addresses lead to another server too, each would grant the same lock.
func (s *store) refuseSeparateServers() error {
	ctx, cancel := context.WithTimeout(s.open, otherServersTimeout)
	defer cancel()
	servers := s.Each(ctx)
	if len(servers) < 2 {
		return nil
	}
	ids := make([]int64, len(servers))
	background.Each(len(servers), maxInFlight, func(i int) {
		var id int64
		err := s.tempSession(ctx, servers[i], func(conn *zksession.Session) error {
			id = conn.SessionID()
			return nil
		})
		if err == nil {
			ids[i] = id
		}
	})
	first := slices.IndexFunc(ids, func(id int64) bool { return id != 0 })
	for i, id := range ids {
		if id != 0 && max(id-ids[first], ids[first]-id) > sameServer {
			return driver.Invalidf("%s and %s are separate ZooKeeper servers, and each would grant the same lock: %s", servers[first], servers[i], splitCure)
		}
	}
	return nil
}

// checkServers has each server look for a node that was made through one of them.
func (s *store) checkServers(ctx context.Context) driver.Finding {
	var servers []zksession.Config
	var probe string
	conn, err := s.borrow()
	if err == nil {
		defer s.giveBack(conn)
		probe, err = callOn(ctx, s, conn, conn.queries, func(ctx context.Context) (string, error) {
			servers = s.Each(ctx)
			return conn.Create(s.root+"/"+zknode.Probe, nil, zk.FlagEphemeralSequential, s.acl)
		})
	}
	if err != nil {
		return driver.CannotRead("the same node from each server", err)
	}
	defer func() {
		_, _ = query(ctx, s, func(conn *session) (struct{}, error) { return struct{}{}, conn.Delete(probe, -1) })
	}()

	errSeparate := errors.New("it lacks the node")
	failures := make([]error, len(servers))
	background.Each(len(servers), maxInFlight, func(i int) {
		failures[i] = s.tempSession(ctx, servers[i], func(other *zksession.Session) error {
			if err := other.Barrier(); err != nil {
				return err
			}
			exists, stat, err := other.Exists(probe)
			if err == nil && (!exists || stat.EphemeralOwner != conn.SessionID()) {
				return errSeparate
			}
			return err
		})
	})
	if i := slices.Index(failures, errSeparate); i >= 0 {
		return driver.Fail(servers[i].String()+" does not share its data with the other servers: two clients can hold one lock", splitCure)
	}
	if i := slices.IndexFunc(failures, func(err error) bool { return err != nil }); i >= 0 {
		return driver.CannotRead("from "+servers[i].String(), failures[i])
	}
	return driver.Passf("every address leads to the same data")
}
