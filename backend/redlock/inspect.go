package redlock

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/dibs/dibs/backend/redlock/internal/quorum"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/listing"
	"github.com/dibs/dibs/internal/store/redisnode"
)

// sighting is one claim as several nodes show it. All foreign locks count as one.
type sighting struct {
	driver.Entry                 // with the greatest age and token
	remaining    []time.Duration // one for each node that has it
	votes        quorum.Tally
}

// gather lines up the claims that each of several nodes has on one name. A node
// that is not sure of its memory never counts against a claim.
func gather(nodes int, views [][]driver.Entry, sure func(view int) bool) []*sighting {
	var all []*sighting
	byID, sureViews := map[string]*sighting{}, 0
	for v, view := range views {
		if sure(v) {
			sureViews++
		}
		for _, entry := range view {
			seen := byID[entry.ID]
			if seen == nil {
				seen = &sighting{Entry: entry, votes: quorum.Tally{Nodes: nodes}}
				byID[entry.ID], all = seen, append(all, seen)
			}
			seen.Age, seen.Token = max(seen.Age, entry.Age), max(seen.Token, entry.Token)
			seen.ForeignID = max(seen.ForeignID, entry.ForeignID) // whichever node answered first
			seen.remaining = append(seen.remaining, entry.Remaining)
			if sure(v) {
				seen.votes.Yes++
			}
		}
	}
	for _, seen := range all {
		seen.votes.No = sureViews - seen.votes.Yes
	}
	return all
}

// merge shows the claims on the ith name that have a majority, or may have one
// with the nodes that are silent. certain is false if there are any of the latter.
func merge(p *poll, i int) (status driver.Status, certain bool) {
	var holders, waiters [][]driver.Entry
	for _, a := range p.answers {
		view := a.value.([]driver.Status)[i]
		status.Name, holders, waiters = view.Name, append(holders, view.Holders), append(waiters, view.Waiters)
	}
	// Every node has the same order, so the longest queue gives most of it.
	slices.SortStableFunc(waiters, func(a, b []driver.Entry) int { return cmp.Compare(len(b), len(a)) })
	nodes, listed := len(p.store.nodes), map[string]bool{}
	certain = true
	list := func(views [][]driver.Entry) (entries []driver.Entry) {
		for _, seen := range gather(nodes, views, func(int) bool { return true }) {
			certain = certain && seen.votes.Decided()
			if !seen.votes.Lost() && !listed[seen.ID] {
				seen.Remaining = quorum.Reached(nodes, seen.remaining)
				listed[seen.ID], entries = true, append(entries, seen.Entry)
			}
		}
		return entries
	}
	status.Holders = list(holders)
	status.Waiters = list(waiters)
	return status, certain
}

func (s *store) inspectAll(ctx context.Context, names []string) ([]driver.Status, error) {
	send := func(p *poll) {
		p.fanOut(func(ctx context.Context, n *node) answer {
			// The survey comes second, so that it shows a restart that emptied the first answer.
			statuses, err := n.InspectAll(ctx, names)
			if err != nil {
				return answer{err: err}
			}
			surveyed, err := n.exchange(ctx, redisnode.Upkeep, []*op{surveyOp(0)})
			if err != nil {
				return answer{err: err}
			}
			surveyed[0].value = statuses
			return surveyed[0]
		})
	}
	statuses := make([]driver.Status, len(names))
	mergeAll := func(p *poll) (certain bool) {
		certain = p.quorate()
		if certain {
			for i := range names {
				var sure bool
				statuses[i], sure = merge(p, i)
				certain = certain && sure
			}
		}
		return certain
	}
	p, err := s.pollVoters(ctx, s.longTimeout(), send, mergeAll)
	if err != nil {
		return nil, err
	}
	mergeAll(p)
	return statuses, nil
}

func (s *store) Inspect(ctx context.Context, name string) (driver.Status, error) {
	statuses, err := s.inspectAll(ctx, []string{name})
	if err != nil {
		return driver.Status{}, err
	}
	return statuses[0], nil
}

func (s *store) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	return listing.InUse(s.names(ctx, prefix), func(names []string) ([]driver.Status, error) { return s.inspectAll(ctx, names) })
}

// names scans just enough nodes to meet every majority, the quickest first.
func (s *store) names(ctx context.Context, prefix string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		p, err := s.pollVoters(ctx, s.nodeTimeout, func(p *poll) { p.broadcast(surveyOp(0)) }, never)
		if err != nil {
			yield(nil, err)
			return
		}
		seen, scanned := map[string]bool{}, 0
		var scanErr error
	nodes:
		for _, a := range p.answers {
			n := s.nodes[a.node]
			for names, err := range n.Names(ctx, prefix) {
				if err != nil {
					scanErr = fmt.Errorf("%s: %w", n.name, err)
					continue nodes
				}
				names = unseen(seen, names)
				if len(names) > 0 && !yield(names, nil) {
					return
				}
			}
			scanned++
			if scanned == quorum.Blocking(len(s.nodes)) {
				return
			}
		}
		yield(nil, scanErr)
	}
}

// unseen keeps the names that are new, and notes them.
func unseen(seen map[string]bool, names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		again := seen[name]
		seen[name] = true
		return again
	})
}
