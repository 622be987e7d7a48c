package zklock

import (
	"path"
	"sync"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/internal/zksession"
)

const (
	writeLanes = 2
	maxWrites  = 128 // with the longest paths and labels, about 650 KB
)

// write makes or deletes a claim's node. Those that come together share a
// transaction, which costs the servers little more than one of them.
type write struct {
	create    *zk.CreateRequest // or else path is deleted
	wantsZxid bool

	path  string
	zxid  func() (int64, error) // the czxid of a node that was made, if wanted
	err   error
	alone bool // it has to be sent again, by itself
}

func (conn *session) write(w *write) error {
	if conn.writes.Do(w); w.alone {
		conn.send([]*write{w})
	}
	return w.err
}

func (conn *session) send(writes []*write) {
	var sent []*write
	var ops []any
	parents := map[string]bool{}
	for _, w := range writes {
		if w.create == nil {
			sent, ops = append(sent, w), append(ops, &zk.DeleteRequest{Path: w.path, Version: -1})
			continue
		}
		// Two claims on one lock must not share a czxid: it is their token.
		if parent := path.Dir(w.create.Path); parents[parent] {
			w.alone = true
		} else {
			sent, ops, parents[parent] = append(sent, w), append(ops, w.create), true
		}
	}
	results, err := conn.Multi(ops...)
	if err != nil {
		culprit := failedOp(results)
		for i, w := range sent {
			w.err, w.alone = err, culprit >= 0 && i != culprit && !zksession.Interrupted(err)
		}
		return
	}
	var zxid func() (int64, error)
	for i, w := range sent {
		if w.err = nil; w.create != nil {
			w.path = results[i].String
		}
		if w.wantsZxid && zxid == nil {
			// The reply lacks it. It is fetched while the callers list their queues.
			zxid = sync.OnceValues(func() (int64, error) { return conn.czxid(results[i].String) })
			conn.running.Go(func() { _, _ = zxid() })
		}
		w.zxid = zxid
	}
}

// failedOp returns the index of the operation that undid a transaction, or -1.
func failedOp(results []zk.MultiResponse) int {
	for i, result := range results {
		if result.Error != nil {
			return i
		}
	}
	return -1
}

func (conn *session) czxid(node string) (int64, error) {
	exists, stat, err := conn.Exists(node)
	switch {
	case err != nil:
		return 0, err
	case !exists:
		return 0, zk.ErrNoNode
	}
	return stat.Czxid, nil
}
