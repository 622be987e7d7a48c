package zklock

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/internal/driver"
)

// newLocksBeforeGuess is how many locks in a row must turn out to be new before a session assumes
// that the next one is. A wrong guess costs a failed write, and all writes in the same transaction
// have to be sent again.
const newLocksBeforeGuess = 64

// creation is the write that made a claim's node.
type creation struct {
	start time.Time    // it was sent after this
	alone bool         // the lock had no other node
	zxid  func() int64 // for an exclusive claim; gives 0 if it could not be read
}

// join makes the claim's node, and in the same transaction the lock's if that is
// missing. It makes none for a single attempt on a lock that it finds busy.
func (s *store) join(cl *claim, a attempt) error {
	if cl.conn.Standalone() {
		if err := s.checkOneServer(); err != nil {
			return err
		}
	}
	p, conn := cl.parent, cl.conn
	likelyNew := !p.seen.Load() && conn.lookupsLeft.Load() <= 0
	for guess := likelyNew && !p.tried.Swap(true); ; guess = false {
		if !guess && !p.seen.Load() {
			exists, _, err := conn.Exists(p.path)
			if err != nil {
				return err
			}
			conn.noteParent(p, exists)
		}
		if !p.seen.Load() {
			w, err := s.createWithParent(cl, a)
			switch {
			case failedOp(w.results) != 0:
				return err
			case errors.Is(err, zk.ErrNodeExists):
				conn.noteParent(p, true)
			case errors.Is(err, zk.ErrNoNode):
				if err := s.makePath(conn, s.root); err != nil {
					return err
				}
			case !guess: // an ACL or a quota that forbids a new lock may still allow an old one
				return err
			}
			continue
		}
		if !a.wait {
			if busy, err := cl.surelyBusy(); busy || err != nil {
				return err
			}
		}
		return s.createUnderParent(cl, a)
	}
}

func (conn *session) noteParent(p *parent, exists bool) {
	p.seen.Store(exists)
	if exists {
		conn.lookupsLeft.Store(newLocksBeforeGuess)
	} else if conn.lookupsLeft.Load() > 0 {
		conn.lookupsLeft.Add(-1)
	}
}

func (s *store) createWithParent(cl *claim, a attempt) (*write, error) {
	p := cl.parent
	w, err := cl.create(a, 1, &zk.CreateRequest{Path: p.path, Acl: s.acl, Flags: zk.FlagContainer}, s.nodeFor(cl))
	if err == nil {
		cl.creation.alone = true
		p.made.Store(true)
		p.seen.Store(true)
		p.touch.Store(&zk.SetDataRequest{Path: p.path})
	}
	return w, err
}

func (s *store) createUnderParent(cl *claim, a attempt) error {
	if touch := cl.parent.touch.Swap(nil); touch != nil {
		w, err := cl.create(a, 0, s.nodeFor(cl), touch)
		if err == nil {
			stat := w.results[1].Stat
			cl.creation.alone = stat.NumChildren == 1
			if stat.Version > 0 { // past an overflow, -1 would match any version
				cl.parent.touch.Store(&zk.SetDataRequest{Path: touch.Path, Version: stat.Version})
			}
		}
		if failedOp(w.results) != 1 {
			return err
		}
	}
	_, err := cl.create(a, 0, s.nodeFor(cl))
	return err
}

func (s *store) nodeFor(cl *claim) *zk.CreateRequest {
	return &zk.CreateRequest{Path: cl.prefix, Data: cl.data(), Acl: s.acl, Flags: zk.FlagEphemeralSequential}
}

func (cl *claim) data() []byte {
	data, _ := json.Marshal(cl.req.Owner) // strings and numbers always encode
	return data
}

// create sends ops, of which the one at index own makes the claim's node.
func (cl *claim) create(a attempt, own int, ops ...any) (*write, error) {
	w := &write{ops: ops, joins: cl.parent.path, wantsZxid: cl.req.Mode == driver.Exclusive}
	sessionID := cl.conn.SessionID()
	err := cl.conn.write(w)
	if err == nil {
		cl.node, cl.creation = node{w.results[own].String, sessionID}, creation{start: a.start, zxid: w.zxid}
	}
	cl.createInDoubt, cl.missing = err != nil && failedOp(w.results) < 0, false
	return w, err
}
