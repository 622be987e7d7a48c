package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet/balance"
)

// A report counts shards by their place in the member's list. To read one, others need that list.
// Mostly it is their own. While it is not, each list is stored as a record under its digest.

const (
	maxShards = 16_384

	listKeep       = time.Hour
	listCheckEvery = 10 * time.Second
	listKind       = 1 // the first byte of its record, as of a result of Once
	hashBytes      = 8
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

// lists is those that a member knows of, by their digests. Only the member's loop uses it.
type lists struct {
	engine *core.Engine
	terms  core.Terms // the user's
	own    string
	known  map[string]list

	union  int              // how many shards they have in all
	places map[string][]int // of each list's shards among those

	checkAt time.Time // when next to see that its own is stored
}

func newLists(e *core.Engine, terms core.Terms, own list) *lists {
	ls := &lists{engine: e, terms: terms, own: own.digest()}
	ls.know(map[string]list{ls.own: own})
	return ls
}

func (ls *lists) know(known map[string]list) {
	union := slices.Concat(slices.Collect(maps.Values(known))...)
	slices.Sort(union)
	union = slices.Compact(union)
	ls.known, ls.union, ls.places = known, len(union), map[string][]int{}
	for digest, l := range known {
		places := make([]int, len(l))
		for i, hash := range l {
			places[i], _ = slices.BinarySearch(union, hash)
		}
		ls.places[digest] = places
	}
}

// exchange learns the lists of these reports, and offers its own if they differ. What fails is
// tried again at the next call.
func (ls *lists) exchange(ctx context.Context, reports []report) {
	inUse := map[string]list{ls.own: ls.known[ls.own]}
	for _, r := range reports {
		inUse[r.list] = ls.known[r.list]
	}
	if len(inUse) > 1 && !time.Now().Before(ls.checkAt) && ls.offer(ctx) == nil {
		ls.checkAt = time.Now().Add(listCheckEvery)
	}
	for digest, l := range inUse {
		if l != nil {
			continue
		}
		record, _ := ls.engine.Recall(ctx, helper("list", digest))
		if inUse[digest] = parseList(record.Value); inUse[digest].digest() != digest {
			delete(inUse, digest)
		}
	}
	if !maps.EqualFunc(inUse, ls.known, func(list, list) bool { return true }) {
		ls.know(inUse)
	}
}

func (ls *lists) offer(ctx context.Context) error {
	name := helper("list", ls.own)
	if record, err := ls.engine.Recall(ctx, name); err != nil || record.Value != nil {
		return err
	}
	s := core.Hidden(helperTerms(ls.terms, driver.Exclusive, ""))
	s.Wait = 0 // its holder is storing the same
	_, err := ls.engine.Hold(ctx, []string{name}, s, func(ctx context.Context) error {
		return core.LeaseIn(ctx, name).Record(ctx, ls.known[ls.own].record(), listKeep, false)
	})
	return err
}

// spread returns a state for each shard of the union, given those for the list with this digest.
func (ls *lists) spread(digest string, states []balance.State) []balance.State {
	all := make([]balance.State, ls.union)
	for i, place := range ls.places[digest] {
		all[place] = states[i]
	}
	return all
}
