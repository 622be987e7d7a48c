package zklock

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock/internal/zknode"
	"github.com/dibs/dibs/backend/zklock/internal/zksession"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/listing"
)

const listPage = 512

func (s *store) Inspect(ctx context.Context, name string) (driver.Status, error) {
	return query(ctx, s, func(conn *session) (driver.Status, error) {
		if err := conn.catchUp(); err != nil {
			return driver.Status{}, err
		}
		return s.status(conn, name, s.lazyClock(conn))
	})
}

// lazyClock reads the leader's clock when it is first needed. It gives nil to a
// user who may only read, and who is then shown no ages.
func (s *store) lazyClock(conn *session) func() *reading {
	return sync.OnceValue(func() *reading {
		clock, _ := s.serverTime(conn)
		return clock
	})
}

func (s *store) status(conn *session, name string, clock func() *reading) (driver.Status, error) {
	lock := s.lockPath(name)
	q, err := conn.checkedQueue(lock, name)
	if err != nil {
		return driver.Status{}, err
	}
	entries := make([]*driver.Entry, len(q))
	err = inParallel(len(q), func(i int) (err error) {
		entries[i], err = conn.describe(lock, q[i], clock)
		return err
	})
	status, holders := driver.Status{Name: name}, q.Holders()
	for i, entry := range entries {
		switch {
		case entry == nil:
		case i < holders:
			status.Holders = append(status.Holders, *entry)
		default:
			entry.Token = 0
			status.Waiters = append(status.Waiters, *entry)
		}
	}
	return status, err
}

// entryOf is what a node's name tells.
func entryOf(n zknode.Node) *driver.Entry {
	if n.ID == "" {
		return &driver.Entry{Mode: n.Mode, Foreign: true, ForeignID: n.Name}
	}
	return &driver.Entry{ID: n.ID, Mode: n.Mode, Limit: n.Limit}
}

// describe returns nil if the node has gone.
func (conn *session) describe(lock string, n zknode.Node, clock func() *reading) (*driver.Entry, error) {
	entry := entryOf(n)
	data, stat, err := conn.Get(lock + "/" + n.Name)
	if errors.Is(err, zk.ErrNoAuth) {
		return entry, nil
	}
	if err != nil {
		return nil, ignore(err, zk.ErrNoNode)
	}
	if now := clock(); now != nil {
		entry.Age = max(now.latest().Sub(time.UnixMilli(stat.Mtime)), 0)
	}
	if entry.Foreign {
		entry.Owner.Label = driver.ForeignLabel(data)
	} else {
		_ = json.Unmarshal(data, &entry.Owner) // the claim counts even if its data was tampered with
		if n.Mode == driver.Exclusive {
			entry.Token = stat.Czxid
		}
	}
	return entry, nil
}

// List fetches all names in one reply, since ZooKeeper cannot page. Only a client
// checks a reply against jute.maxbuffer, and this one sets no limit.
func (s *store) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	scan := func(string) ([]string, string, error) {
		names, err := query(ctx, s, func(conn *session) ([]string, error) { return s.names(conn, prefix) })
		return names, "", err
	}
	return listing.Stream(listPage, scan, func(names []string) ([]driver.Status, error) {
		return query(ctx, s, func(conn *session) ([]driver.Status, error) {
			statuses, clock := make([]driver.Status, len(names)), s.lazyClock(conn)
			return statuses, inParallel(len(names), func(i int) (err error) {
				statuses[i], err = s.status(conn, names[i], clock)
				return ignore(err, zk.ErrNoAuth) // another user's lock
			})
		})
	})
}

func (s *store) names(conn *session, prefix string) (names []string, _ error) {
	if err := conn.catchUp(); err != nil {
		return nil, err
	}
	nodes, _, err := conn.Children(s.root)
	for _, node := range nodes {
		if name, ok := zknode.Unescape(node); ok && driver.Listed(name, prefix) {
			names = append(names, name)
		}
	}
	return names, ignore(err, zk.ErrNoNode)
}

func (s *store) Break(ctx context.Context, name, id string) (bool, error) {
	lock, resent := s.lockPath(name), false
	return query(ctx, s, func(conn *session) (bool, error) {
		if err := conn.Barrier(); err != nil {
			return false, err
		}
		q, err := conn.checkedQueue(lock, name)
		if err != nil {
			return false, err
		}
		i := slices.IndexFunc(q, func(n zknode.Node) bool { return n.ID != "" && n.ID == id })
		if i < 0 || !q.Holds(i) {
			return resent, nil
		}
		err = conn.Delete(lock+"/"+q[i].Name, -1)
		resent = resent || zksession.Interrupted(err)
		return err == nil || resent, ignore(err, zk.ErrNoNode)
	})
}
