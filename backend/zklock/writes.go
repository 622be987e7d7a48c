package zklock

import (
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock/internal/zksession"
)

const (
	writeLanes = 2
	maxWrites  = 128 // with the longest paths and labels, under 900 KB
)

// write is a few small ops that succeed or fail as one. Writes that come together
// share a transaction, which costs the servers little more than one of them.
type write struct {
	ops       []any  // as the library takes them
	joins     string // the lock on which they make a claim, if they do
	wantsZxid bool

	results []zk.MultiResponse // of its own ops, if the transaction succeeded or one of them failed it
	zxid    func() int64       // of the transaction, if wanted; 0 if it could not be read
	err     error
	again   bool // it has to be sent again, by itself
}

func (conn *session) write(w *write) error {
	conn.writes.Do(w)
	if w.again {
		conn.send([]*write{w})
	}
	return w.err
}

func (conn *session) send(writes []*write) {
	var ops []any
	var sent []*write
	joined := map[string]bool{}
	for _, w := range writes {
		// Two claims on one lock must not share a czxid: it is their token.
		w.again = w.joins != "" && joined[w.joins]
		if !w.again {
			ops, sent = append(ops, w.ops...), append(sent, w)
			joined[w.joins] = true
		}
	}
	results, err := conn.Multi(ops...)
	answered := len(results) == len(ops) && !zksession.Interrupted(err)
	failed, first := failedOp(results), 0
	for _, w := range sent {
		end := first + len(w.ops)
		anotherFailed := failed >= 0 && (failed < first || failed >= end)
		w.err, w.again = err, answered && anotherFailed
		if answered && !w.again {
			w.results = results[first:end]
		}
		first = end
	}
	if err == nil {
		conn.shareZxid(sent, results)
	}
}

// shareZxid tells writes the zxid of their transaction. Any Stat among its results has it.
func (conn *session) shareZxid(writes []*write, results []zk.MultiResponse) {
	var zxid func() int64
	for _, result := range results {
		if result.Stat != nil {
			zxid = func() int64 { return result.Stat.Mzxid }
			break
		}
	}
	for _, w := range writes {
		if w.wantsZxid && zxid == nil {
			// It is fetched while the callers list their queues.
			zxid = sync.OnceValue(func() int64 {
				czxid, _ := conn.czxid(w.results[0].String)
				return czxid
			})
			conn.background.Go(func() { zxid() })
		}
		w.zxid = zxid
	}
}

// failedOp returns the index of the operation that undid a transaction, or -1.
func failedOp(results []zk.MultiResponse) int {
	return slices.IndexFunc(results, func(result zk.MultiResponse) bool { return result.Error != nil })
}

// catchUp returns once the session's server has all that the leader had committed
// before the call. Calls that come together share one request.
func (conn *session) catchUp() (err error) {
	conn.syncs.Do(&err)
	return err
}

func (conn *session) sendSync(outcomes []*error) {
	_, err := conn.Sync("/")
	for _, outcome := range outcomes {
		*outcome = err
	}
}

func (conn *session) czxid(node string) (int64, error) {
	stat, err := conn.stat(node)
	if err != nil {
		return 0, err
	}
	return stat.Czxid, nil
}

func (conn *session) stat(node string) (*zk.Stat, error) {
	exists, stat, err := conn.Exists(node)
	if err == nil && !exists {
		err = zk.ErrNoNode
	}
	return stat, err
}
