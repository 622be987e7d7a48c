package zklock

import (
	"cmp"
	"errors"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock/internal/zknode"
	"github.com/dibs/dibs/backend/zklock/internal/zksession"
	"github.com/dibs/dibs/internal/driver"
)

// holder is a lock's first node.
type holder struct {
	node  string
	entry *driver.Entry
}

// queue reads a lock's contenders, in order.
func (conn *session) queue(lock string) (zknode.Queue, error) {
	children, _, err := conn.Children(lock)
	if err != nil {
		return nil, ignore(err, zk.ErrNoNode)
	}
	q := zknode.ParseQueue(children)
	if q.Overflowed() {
		// Names recur once the sequence is stuck, so these cannot be remembered.
		err := inParallel(len(q), func(i int) (err error) {
			q[i].Czxid, err = conn.czxid(lock + "/" + q[i].Name)
			return ignore(err, zk.ErrNoNode)
		})
		if err != nil {
			return nil, err
		}
		q = slices.DeleteFunc(q, func(n zknode.Node) bool { return n.Czxid == 0 })
	}
	q.Sort()
	return q, nil
}

// checkedQueue is queue, but refuses one that has a claim in a later format.
func (conn *session) checkedQueue(lock, name string) (zknode.Queue, error) {
	q, err := conn.queue(lock)
	return q, cmp.Or(err, q.CheckFormat(name))
}

// watchFor has the client woken when the blocker goes. Unless it reports that
// all is settled, the queue may have moved before the watch was set.
func (cl *claim) watchFor(blocker zknode.Blocker) (settled bool, _ error) {
	watch := zksession.Watch{Path: cl.parent.path, Data: blocker.OrGrant}
	if blocker.Node != "" {
		watch.Path += "/" + blocker.Node // it can have no children, so only its deletion fires
	}
	if watch != cl.watch {
		cl.conn.Unwatch(cl.watch, cl.req.ID)
		cl.watch = watch
	}
	already, err := cl.conn.Watch(watch, cl.req.ID)
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return false, nil
	case errors.Is(err, zk.ErrNoAuth): // heartbeats will find out
		return true, nil
	}
	return already || blocker.Node != "" && !blocker.OrGrant, err
}

// noteHolder learns who is in the way. The node's name tells the ID and the mode,
// so reading the rest may fail.
func (cl *claim) noteHolder(first zknode.Node) {
	if cl.holder.node == first.Name {
		return
	}
	noClock := func() *reading { return nil } // the entry is kept, so an age would go stale
	entry, _ := cl.conn.describe(cl.parent.path, first, noClock)
	cl.holder = holder{first.Name, cmp.Or(entry, entryOf(first))}
}

// surelyBusy lets a single attempt on a busy lock fail without making a node, which would cost two
// writes and could turn another caller away.
func (cl *claim) surelyBusy() (bool, error) {
	for synced := false; ; synced = true {
		q, err := cl.conn.checkedQueue(cl.parent.path, cl.req.Name)
		joined := append(slices.Clip(q), zknode.Node{Mode: cl.req.Mode, Limit: cl.req.Limit})
		if err != nil || joined.Holds(len(q)) {
			return false, err
		}
		if synced {
			cl.noteHolder(q[0])
			return true, nil
		}
		if err := cl.conn.catchUp(); err != nil { // this server may lag behind a release
			return false, err
		}
	}
}
