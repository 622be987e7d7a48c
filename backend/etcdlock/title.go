package etcdlock

import (
	"bytes"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
)

// viaTag begins the value of a key that was transferred. It sorts above every other claim's
// value, so a late lengthen by the ID in the key's name does nothing. It is stored.
const viaTag = `{"via":"`

// parseVia returns the ID that a value names as its key's owner.
func parseVia(value []byte) (id string, ok bool) {
	rest, tagged := bytes.CutPrefix(value, []byte(viaTag))
	if !tagged {
		return "", false
	}
	quoted, _, _ := bytes.Cut(rest, []byte(`"`))
	return string(quoted), driver.ValidID(string(quoted))
}

// title is a claim's right to a key. A key's place in the queue is the revision that made it,
// so a transfer keeps the key, and names the new owner in its value.
type title struct {
	key string
	via string // the claim's ID, if a transfer gave it the key
}

// inheritance is what a transfer gave a claim, and its renewals have to write again.
type inheritance struct {
	key   string
	token int64
	owner driver.Owner
}

func (s *store) titleOf(req driver.Request, st claimState) title {
	if st.inherited != nil {
		return title{key: st.inherited.key, via: req.ID}
	}
	return title{key: s.keys.claim(req)}
}

// valid is true while the key exists and has not gone to another ID. Every change that a claim
// makes to its key depends on that, since the request may arrive after a transfer (G3).
func (t title) valid() []clientv3.Cmp {
	value := clientv3.Value(t.key)
	if t.via == "" {
		return []clientv3.Cmp{clientv3.Compare(value, "<", viaTag)}
	}
	head := viaTag + t.via
	return []clientv3.Cmp{clientv3.Compare(value, ">", head), clientv3.Compare(value, "<", clientv3.GetPrefixRangeEnd(head))}
}

// validFor is valid for the key that one revision made.
func (t title) validFor(created int64) []clientv3.Cmp {
	return append(t.valid(), createdAt(t.key, created))
}
