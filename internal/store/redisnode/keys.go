// Package redisnode is what the Redis backends share about one Redis, be it a
// server or a cluster: key names, stored values, running scripts, and the
// subscription. The locking scripts are each backend's own.
package redisnode

import (
	"strings"

	"github.com/dibs/dibs/internal/driver"
)

// DefaultPrefix begins every key unless the user sets another.
const DefaultPrefix = "lock:"

// companionMark follows the prefix in every key that is not a lock. No name has
// a control character, so none can collide with these.
const companionMark = "\x1f"

const maxPrefix = 256

// Keys names the keys under one prefix.
type Keys struct {
	prefix  string
	sharded bool // a cluster, where a script's keys have to share a slot
}

// CheckPrefix refuses a prefix under which a lock and its companions could land
// in different cluster slots.
func CheckPrefix(prefix string) error {
	if _, tagged := hashTag(prefix); !tagged && strings.Contains(prefix, "{") {
		return driver.Invalidf("the prefix %q has a { that begins no hash tag such as {app}", prefix)
	}
	return driver.CheckText("prefix", prefix, maxPrefix)
}

// Lock is the plain string that other SET NX locks would use as well.
func (k Keys) Lock(name string) string { return k.prefix + name }

// Companion is a further key of a lock, in the same slot. After a prefix with a
// hash tag its own has no effect, and stays since earlier releases write it (G12).
func (k Keys) Companion(slot Slot, kind, name string) string {
	return k.prefix + companionMark + slot.tag() + kind + ":" + name
}

// Counter is a key that locks share: one for a server, or one for each slot of a cluster.
func (k Keys) Counter(slot Slot, kind string) string {
	if !k.sharded {
		return k.prefix + companionMark + kind
	}
	return k.prefix + companionMark + slot.tag() + kind
}

// AppendLockKeys appends the three keys of a lock:
//
//   - the lock itself: an exclusive holder, or the marker of sharers (shared
//     holders and permits), expiring with the last of them;
//   - its queue, a sorted set of IDs: waiters scored by position from 1 up, and
//     sharers by their negated deadline;
//   - its claims, a hash from those IDs to "dibs1 DEADLINE SENT SINCE TERMS", in
//     which a sharer's deadline and sent are 0.
func (k Keys) AppendLockKeys(keys []string, name string) []string {
	// Lock and Companion, in one allocation.
	tag := k.Slot(name).tag()
	all := k.prefix + name + k.prefix + companionMark + tag + "queue:" + name + k.prefix + companionMark + tag + "claims:" + name
	queue := len(k.prefix) + len(name)
	claims := 2*queue + len(companionMark) + tagLength + len("queue:")
	return append(keys, all[:queue], all[queue:claims], all[claims:])
}

// RecordKey holds "dibs1 ID VALUE".
func (k Keys) RecordKey(name string) string { return k.Companion(k.Slot(name), "record", name) }

// unusedKey never exists. Deleting it changes nothing, and only a primary allows it.
func (k Keys) unusedKey(slot Slot) string { return k.Counter(slot, "unused") }

// Tombstones is the key of all of a client's tombstones. A key for each claim would add a
// key to every acquire, whereas this adds one to a whole batch.
func (k Keys) Tombstones(slot Slot, clientID string) string {
	return k.Counter(slot, "tombstones:"+clientID)
}

// ChannelPrefix, followed by a client's ID, is where that client is signalled.
func (k Keys) ChannelPrefix() string { return k.prefix + companionMark + "client:" }

// Slot returns the cluster slot of a lock.
func (k Keys) Slot(name string) Slot { return slotOf(k.prefix + name) }

// groupBySlot sorts the indexes of n names by the slots that Redis keeps apart.
func (k Keys) groupBySlot(n int, name func(i int) string) [][]int {
	if k.sharded {
		return groupBy(n, func(i int) Slot { return k.Slot(name(i)) })
	}
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return [][]int{all}
}

func groupBy[K comparable](n int, keyOf func(i int) K) (groups [][]int) {
	groupOf := map[K]int{}
	for i := range n {
		key := keyOf(i)
		g, seen := groupOf[key]
		if !seen {
			g, groupOf[key], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[g] = append(groups[g], i)
	}
	return groups
}

// Pick returns the items at these indexes.
func Pick[T any](items []T, indexes []int) []T {
	picked := make([]T, len(indexes))
	for j, i := range indexes {
		picked[j] = items[i]
	}
	return picked
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// pattern matches the keys of the names that begin with namePrefix.
func (k Keys) pattern(namePrefix string) string {
	return globEscaper.Replace(k.prefix+namePrefix) + "*"
}
