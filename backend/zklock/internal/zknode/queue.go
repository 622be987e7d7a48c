package zknode

import (
	"cmp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

const (
	sequenceLength = 10

	// A parent's int32 counter ends by sticking at its maximum or by turning
	// negative, depending on the server. A sign cannot be told from the hyphen
	// before ten digits, so no number with ten significant digits is trusted.
	firstUntrusted = 1_000_000_000

	// claimSuffix is what Curator and others look for before the sequence number.
	claimSuffix = "-lock-"
)

// Node is a sequential child of a lock: a holder or a waiter.
type Node struct {
	Name     string
	Sequence int64
	Czxid    int64 // filled in by the caller where the sequence cannot be trusted

	Format int    // 0 for a foreign node
	ID     string // empty unless it is in this Format
	Mode   driver.Mode
	Limit  int
}

var formatTag = "dibs" + strconv.Itoa(Format) + "-"

// Prefix is a claim's node without its sequence number. It holds all that the
// grant rule needs, so that one listing decides.
func Prefix(req driver.Request) string {
	return formatTag + driver.ModeCode(req.Mode, req.Limit) + "-" + req.ID + claimSuffix
}

// Parse reads a child's name. A sequential one that dibs did not write is an
// exclusive contender, and any other is none.
func Parse(name string) (_ Node, contends bool) {
	if len(name) < sequenceLength {
		return Node{}, false
	}
	digits := name[len(name)-sequenceLength:]
	sequence, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || digits[0] == '+' {
		return Node{}, false
	}
	node := Node{Name: name, Sequence: sequence, Mode: driver.Exclusive}
	tag, rest, _ := strings.Cut(name, "-")
	version, tagged := strings.CutPrefix(tag, "dibs")
	if format, err := strconv.Atoi(version); tagged && err == nil && format > Format {
		node.Format = format
	} else if strings.HasPrefix(name, formatTag) {
		node.parseClaim(rest)
	}
	return node, true
}

func (n *Node) parseClaim(text string) {
	code, rest, _ := strings.Cut(text, "-")
	id, _, _ := strings.Cut(rest, claimSuffix)
	if mode, limit, ok := driver.ParseModeCode(code); ok && driver.ValidID(id) {
		n.Format, n.ID, n.Mode, n.Limit = Format, id, mode, limit
	}
}

// Queue is a lock's contenders. Once sorted, its holders come first.
type Queue []Node

// ParseQueue picks the contenders from a lock's children.
func ParseQueue(children []string) Queue {
	q := make(Queue, 0, len(children))
	for _, child := range children {
		if node, contends := Parse(child); contends {
			q = append(q, node)
		}
	}
	return q
}

// Overflowed reports whether Sort needs each node's Czxid.
func (q Queue) Overflowed() bool {
	return len(q) > 1 && slices.ContainsFunc(q, func(n Node) bool { return n.Sequence < 0 || n.Sequence >= firstUntrusted })
}

// Sort puts the nodes in their order of arrival.
func (q Queue) Sort() {
	slices.SortFunc(q, func(a, b Node) int {
		return cmp.Or(cmp.Compare(a.Czxid, b.Czxid), cmp.Compare(a.Sequence, b.Sequence), cmp.Compare(a.Name, b.Name))
	})
}

// CheckFormat refuses a queue with a node that a later release wrote.
func (q Queue) CheckFormat(lock string) error {
	for _, node := range q {
		if node.Format > Format {
			return driver.NewerFormat("a claim on "+strconv.Quote(lock), node.Format, Format)
		}
	}
	return nil
}

// Holds reports whether node i holds the lock. Only the nodes before it matter,
// and removing any of them never turns a holder back into a waiter.
func (q Queue) Holds(i int) bool {
	var ahead []lockstate.Claim
	for _, node := range q[:i] {
		if node.Mode != q[0].Mode || node.Mode == driver.Exclusive {
			return false // it still waits, or admits nobody
		}
		ahead = append(ahead, lockstate.Claim{Mode: node.Mode, Limit: node.Limit})
	}
	return lockstate.Admits(ahead, q[i].Mode, q[i].Limit)
}

// Holders counts the nodes that hold the lock.
func (q Queue) Holders() int {
	return sort.Search(len(q), func(i int) bool { return !q.Holds(i) })
}

// Blocker is the one event that a waiter needs to hear of.
type Blocker struct {
	Node    string // the child that has to go; if empty, any child may
	OrGrant bool   // it is enough that Node is granted, which its owner shows by rewriting it
}

// Blocker returns what waiter i watches, so that a release wakes no herd.
func (q Queue) Blocker(i int) Blocker {
	switch before := q[i-1]; {
	case q[i].Mode == driver.Shared:
		for q[i].Mode == driver.Shared {
			i--
		}
		return Blocker{Node: q[i].Name}
	case q[i].Mode != driver.Permit || before.Mode != driver.Permit:
		return Blocker{Node: before.Name}
	case q.Holds(i - 1): // the first waiter for whichever permit comes free
		return Blocker{}
	default:
		return Blocker{Node: before.Name, OrGrant: true}
	}
}
