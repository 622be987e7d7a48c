package redisnode

import (
	"context"
	"iter"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/listing"
)

var inspectScript = loadScript("inspect")

// pageSize keeps each page of a listing to a millisecond or two of the server's time.
const pageSize = 250

// Inspect is driver.Driver's Inspect.
func (n *Node) Inspect(ctx context.Context, name string) (driver.Status, error) {
	statuses, err := n.InspectAll(ctx, []string{name})
	if err != nil {
		return driver.Status{}, err
	}
	return statuses[0], nil
}

// InspectAll reads several locks in one round trip.
func (n *Node) InspectAll(ctx context.Context, names []string) (statuses []driver.Status, _ error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	err := RetryTransient(ctx, func() (err error) {
		statuses, err = n.inspect(ctx, names, n.groupBySlot)
		return err
	})
	if err != nil || len(names) < 2 || n.Anchor != "" || !n.mayBeSpread() {
		return statuses, err
	}
	// A lock that seems free may be on another server behind a proxy.
	names = nil
	var places []int
	for i, status := range statuses {
		if len(status.Holders) == 0 {
			names, places = append(names, status.Name), append(places, i)
		}
	}
	if names == nil {
		return statuses, nil
	}
	again, err := n.inspect(ctx, names, groupBy)
	for j, status := range again {
		statuses[places[j]] = status
	}
	return statuses, err
}

func (n *Node) inspect(ctx context.Context, names []string, group func(int, func(int) string) [][]int) ([]driver.Status, error) {
	groups := group(len(names), func(i int) string { return names[i] })
	calls := make([]*Call, len(groups))
	for g, group := range groups {
		calls[g] = &Call{Script: inspectScript}
		if n.Anchor != "" {
			calls[g].Keys = []string{n.Anchor}
		}
		for _, i := range group {
			calls[g].Keys = n.AppendLockKeys(calls[g].Keys, names[i])
		}
	}
	if n.NoScripts {
		n.inspectWithoutScript(ctx, calls)
	} else {
		n.Run(ctx, calls...)
	}
	statuses := make([]driver.Status, len(names))
	for g, group := range groups {
		for position, i := range group {
			reply, err := calls[g].Result(position + 1)
			if err != nil {
				return nil, err
			}
			now, _ := calls[g].Reply[0].(int64)
			if statuses[i], err = parseStatus(names[i], now, reply); err != nil {
				return nil, err
			}
		}
	}
	return statuses, nil
}

const absent = -2 // what PTTL says of a key that does not exist

func parseStatus(name string, now int64, reply any) (driver.Status, error) {
	status := driver.Status{Name: name}
	parts, ok := reply.([]any)
	if !ok || len(parts) != 4 {
		return status, Unexpected(reply)
	}
	value, _ := parts[0].(string)
	left, _ := parts[1].(int64)
	if err := CheckFormat("the lock "+strconv.Quote(name), value); err != nil {
		return status, err
	}
	if left != absent && !IsMarker(value) {
		holder, ours := ParseHolder(value, now)
		if !ours {
			holder = driver.Entry{Mode: driver.Exclusive, Foreign: true, ForeignID: value}
		}
		holder.Remaining = time.Duration(max(left, 0)) * time.Millisecond
		status.Holders = append(status.Holders, holder)
	}

	claims := maps.Collect(pairs(parts[3]))
	for id, scoreText := range pairs(parts[2]) {
		deadlineText, _, entry, ok := parseClaim(claims[id], now)
		deadline, _ := strconv.ParseFloat(deadlineText, 64)
		score, _ := strconv.ParseFloat(scoreText, 64)
		if score < 0 {
			deadline = -score
		}
		entry.ID, entry.Remaining = id, time.Duration(int64(deadline)-now)*time.Millisecond
		switch {
		case !ok || entry.Remaining <= 0:
		case score > 0:
			status.Waiters = append(status.Waiters, entry)
		case IsMarker(value):
			status.Holders = append(status.Holders, entry)
		}
	}
	return status, nil
}

func pairs(reply any) iter.Seq2[string, string] {
	items, _ := reply.([]any)
	return func(yield func(string, string) bool) {
		for i := 0; i+1 < len(items); i += 2 {
			key, _ := items[i].(string)
			value, _ := items[i+1].(string)
			if !yield(key, value) {
				return
			}
		}
	}
}

// List is driver.Driver's List.
func (n *Node) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	return listing.InUse(n.Names(ctx, prefix), func(names []string) ([]driver.Status, error) { return n.InspectAll(ctx, names) })
}

// Names streams the names that begin with prefix and have a lock key, in pages
// and once each.
func (n *Node) Names(ctx context.Context, prefix string) iter.Seq2[[]string, error] {
	return n.ScanKeys(ctx, prefix, func(key string) (string, bool) {
		name, ok := strings.CutPrefix(key, n.prefix)
		return name, ok && driver.Listed(name, prefix)
	})
}

// ScanKeys is Names for any keys: nameOf picks among those that begin with Lock(prefix).
func (n *Node) ScanKeys(ctx context.Context, prefix string, nameOf func(key string) (string, bool)) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		primaries, err := n.Primaries(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		seen := map[string]struct{}{} // SCAN may repeat a key
		for _, primary := range primaries {
			for cursor, more := uint64(0), true; more; more = cursor != 0 {
				var keys []string
				pageCtx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
				keys, cursor, err = n.scan(pageCtx, primary, cursor, prefix)
				cancel()
				if err != nil {
					yield(nil, err)
					return
				}
				var names []string
				for _, key := range keys {
					_, again := seen[key]
					if name, ok := nameOf(key); ok && !again {
						seen[key], names = struct{}{}, append(names, name)
					}
				}
				if names != nil && !yield(names, nil) {
					return
				}
			}
		}
	}
}
