package etcdlock

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

// claim is a key in the range of a lock.
type claim struct {
	*mvccpb.KeyValue
	leaf  string // what follows the lock's name
	id    string // of the key's present owner, and empty if it is foreign
	mode  driver.Mode
	limit int

	transferred bool
}

// details is a claim's value. Until and Since are on its client's clock, and mean something
// to others only as a difference.
type details struct {
	Via   string  `json:"via"`   // the ID that a transfer has given the key to
	Until instant `json:"until"` // its lease lasts at least until then
	Since instant `json:"since"`
	unordered
}

// unordered is the details that play no part when etcd compares values.
type unordered struct {
	Token int64 `json:"token,omitempty"` // a driver.ClientToken, with Via
	date
	driver.Owner
}

// encode pads Until, so that etcd, which compares bytes, can tell which value lasts longer.
func (d details) encode() string {
	head := "{"
	if d.Via != "" {
		head = viaTag + d.Via + `",`
	}
	rest, _ := json.Marshal(d.unordered)
	return fmt.Sprintf(`%s"until":%15d,"since":%d,%s`, head, d.Until, d.Since, rest[1:])
}

// age is computed from what is left of the claim's lease, which is the only time that etcd tells.
// Once the lease has been kept alive that is too low, and the clients' clocks are used instead.
func (d details) age(remaining time.Duration) time.Duration {
	if d.Until == 0 {
		return 0
	}
	byLease := time.Duration(d.Until-d.Since)*time.Millisecond - remaining
	return max(byLease, time.Since(time.UnixMilli(int64(d.Since))), time.Millisecond)
}

func (c claim) details() (d details) {
	if c.id != "" {
		_ = json.Unmarshal(c.Value, &d) // the claim counts even if its value is unreadable
	}
	return d
}

// token is the revision that made the key, unless a transfer has stored one. Exclusive claims
// are granted in that order (G7).
func (c claim) token() (token int64, turn int) {
	switch {
	case c.id == "" || c.mode != driver.Exclusive:
		return 0, 0
	case c.transferred:
		return driver.SplitToken(c.details().Token)
	}
	return c.CreateRevision, 0
}

func (c claim) entry(holds bool) driver.Entry {
	if c.id == "" {
		// An Election stores its proposal. A Mutex has only its lease, after which it names its key.
		label := cmp.Or(driver.ForeignLabel(c.Value), driver.ForeignLabel([]byte(c.leaf)))
		return driver.Entry{Mode: c.mode, Owner: driver.Owner{Label: label}, Foreign: true, ForeignID: strconv.FormatInt(c.CreateRevision, 10)}
	}
	e := driver.Entry{ID: c.id, Mode: c.mode, Limit: c.limit, Owner: c.details().Owner}
	if holds {
		e.Token, e.Turn = c.token()
	}
	return e
}

// queue is the claims on a name, oldest first. Nothing marks the holders: they are
// those at the front who admit each other, so removing a key hands the lock on.
type queue []claim

func (l layout) queue(kvs []*mvccpb.KeyValue) queue {
	q := make(queue, len(kvs))
	for i, kv := range kvs {
		_, leaf := l.split(string(kv.Key))
		q[i].KeyValue, q[i].leaf = kv, leaf
		q[i].id, q[i].mode, q[i].limit = parseLeaf(leaf)
		if via, ok := parseVia(kv.Value); ok && q[i].id != "" {
			q[i].id, q[i].transferred = via, true
		}
	}
	slices.SortStableFunc(q, func(a, b claim) int { return cmp.Compare(a.CreateRevision, b.CreateRevision) })
	return q
}

func (q queue) holders() queue {
	var holders []lockstate.Claim
	for _, c := range q {
		if !lockstate.Admits(holders, c.mode, c.limit) {
			break
		}
		holders = append(holders, lockstate.Claim{Mode: c.mode, Limit: c.limit})
	}
	return q[:len(holders)]
}

// admits reports whether a newcomer would hold the lock at once.
func (q queue) admits(req driver.Request) bool {
	return len(append(slices.Clip(q), claim{mode: req.Mode, limit: req.Limit}).holders()) > len(q)
}

// ahead is the claims before one that is in the queue.
func (q queue) ahead(id string) queue {
	return q[:slices.IndexFunc(q, func(c claim) bool { return c.id == id })]
}

func (q queue) find(id string) (_ claim, found bool) {
	if i := slices.IndexFunc(q, func(c claim) bool { return c.id == id }); i >= 0 && id != "" {
		return q[i], true
	}
	return claim{}, false
}
