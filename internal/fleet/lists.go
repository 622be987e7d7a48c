package fleet

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet/balance"
)

const (
	maxShards = 16_384

	listKind  = 1 // the first byte of its record, as of a result of Once
	hashBytes = 8
)

// CheckShards returns an ErrInvalid unless the shards are fit for a group of this name.
func CheckShards(group string, shards []string) error {
	if err := driver.CheckName("group", group); err != nil {
		return err
	}
	if len(shards) < 1 || len(shards) > maxShards {
		return driver.Invalidf("there are %d shards, and a group must have from 1 to %d", len(shards), maxShards)
	}
	seen := make(map[uint64]bool, len(shards))
	for i, shard := range shards {
		switch hash := hashOf(shard); {
		case shard == "":
			return driver.Invalidf("the shard at index %d is empty", i)
		case seen[hash]:
			return driver.Invalidf("the shard %q is given twice", shard)
		default:
			seen[hash] = true
		}
		if err := cmp.Or(driver.CheckName("shard", shard), driver.CheckName("name GROUP/SHARD", group+"/"+shard)); err != nil {
			return err
		}
	}
	return nil
}

func hashOf(shard string) uint64 {
	sum := sha256.Sum256([]byte(shard))
	return binary.BigEndian.Uint64(sum[:])
}

// list is the hashes of a member's shards, in rising order. So the order in which a user gives them does not matter.
type list []uint64

// newList also returns the shards in the list's order.
func newList(shards []string) (list, []string) {
	names := make(map[uint64]string, len(shards))
	for _, shard := range shards {
		names[hashOf(shard)] = shard
	}
	hashes, sorted := slices.Sorted(maps.Keys(names)), make([]string, len(names))
	for i, hash := range hashes {
		sorted[i] = names[hash]
	}
	return hashes, sorted
}

func (l list) record() []byte {
	record := []byte{listKind}
	for _, hash := range l {
		record = binary.BigEndian.AppendUint64(record, hash)
	}
	return record
}

func (l list) digest() string { return fmt.Sprintf("%.8x", sha256.Sum256(l.record())) }

func parseList(record []byte) (l list) {
	for rest := record[min(len(record), 1):]; len(rest) >= hashBytes; rest = rest[hashBytes:] {
		l = append(l, binary.BigEndian.Uint64(rest))
	}
	return l
}

// layout numbers the shards of several lists together.
type layout struct {
	size   int              // how many shards they have in all
	places map[string][]int // by a list's digest: the number of each of its shards
}

func newLayout(lists map[string]list) layout {
	union := slices.Concat(slices.Collect(maps.Values(lists))...)
	slices.Sort(union)
	union = slices.Compact(union)
	all := layout{size: len(union), places: map[string][]int{}}
	for digest, l := range lists {
		places := make([]int, len(l))
		for i, hash := range l {
			places[i], _ = slices.BinarySearch(union, hash)
		}
		all.places[digest] = places
	}
	return all
}

// widen returns a state for every shard, given those for the list with this digest.
func (l layout) widen(digest string, states []balance.State) []balance.State {
	all := make([]balance.State, l.size)
	for i, place := range l.places[digest] {
		all[place] = states[i]
	}
	return all
}
