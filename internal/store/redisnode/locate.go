package redisnode

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// maxHomes is how many of a shard's slots are tried for its mark.
const maxHomes = 4

var errMigrating = errors.New("the slot of the recovery mark is migrating")

// locate returns the shard that has a slot, and the places where its mark may be. In a
// cluster those are the shard's highest slots, since resharding takes the lowest first. It
// asks the primary itself for its slots, because other nodes hear of a change later.
func (r *Recovery) locate(ctx context.Context, slot Slot) (*shard, []location, error) {
	c := r.node.cluster
	if c == nil {
		return r.shard("", 0), []location{{server: r.node.server}}, nil
	}
	addr, err := c.owner(ctx, slot)
	for hops := 0; err == nil && hops <= maxHops; hops++ {
		l := c.layoutAt(ctx, addr)
		if l.err != nil {
			c.reload()
			return nil, nil, l.err
		}
		if owner := l.owner(slot); owner != addr {
			addr, err = owner, c.moved(slot, owner)
			continue
		}
		home := location{server: c.server(addr), addr: addr, layout: l, inherits: !r.node.oneSlot()}
		return r.currentShard(addr, slot, l), r.node.homes(home), nil
	}
	if err == nil {
		err = fmt.Errorf("the nodes of the cluster disagree on who has slot %d", slot)
	}
	return nil, nil, err
}

// layoutAt returns the slots as the server at addr knows them.
func (c *cluster) layoutAt(ctx context.Context, addr string) (l layout) {
	if c.options.ClusterSlots != nil {
		return c.readSlots(ctx, nil)
	}
	c.visit(addr, func(*server) { l = c.askSlots(ctx, addr) })
	return l
}

// moved takes one node's word for who has a slot, until all the slots are read again.
func (c *cluster) moved(slot Slot, addr string) error {
	defer c.reload()
	if addr == "" {
		return fmt.Errorf("no node of the cluster has slot %d", slot)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.owners[slot] = addr
	return nil
}

func (l layout) owner(slot Slot) string {
	for _, r := range l.ranges {
		if r.Start <= int(slot) && int(slot) <= r.End && len(r.Nodes) > 0 {
			return r.Nodes[0].Addr
		}
	}
	return ""
}

func (l layout) primaries() map[string]bool {
	addrs := map[string]bool{}
	for _, r := range l.ranges {
		if len(r.Nodes) > 0 {
			addrs[r.Nodes[0].Addr] = true
		}
	}
	return addrs
}

// oneSlot is true of a prefix with a hash tag, which puts all locks and the mark in one slot.
func (n *Node) oneSlot() bool {
	_, tagged := hashTag(n.prefix)
	return tagged
}

// homes returns home with each of the slots in which its mark may be.
func (n *Node) homes(home location) (homes []location) {
	if n.oneSlot() {
		home.slot = n.Slot("")
		return []location{home}
	}
	for _, r := range slices.Backward(home.layout.slotsOf(home.addr)) {
		for slot := int(r.last); slot >= int(r.first) && len(homes) < maxHomes; slot-- {
			home.slot = Slot(slot)
			homes = append(homes, home)
		}
	}
	return homes
}

// currentShard returns the shard at addr, which has slot. If it has taken the place of
// another primary, it inherits what the client remembers of that.
func (r *Recovery) currentShard(addr string, slot Slot, l layout) *shard {
	successor, primaries := r.shard(addr, slot), l.primaries()
	r.mu.Lock()
	defer r.mu.Unlock()
	successor.mu.Lock()
	defer successor.mu.Unlock()
	successor.slot = slot
	for _, former := range r.shards {
		if primaries[former.addr] || l.owner(former.lastSlot()) != addr {
			continue
		}
		if successor.memories[0].tracker.Remembered().Incarnation == "" {
			successor.memories = former.remembered()
		}
		former.watcher.stop()
		delete(r.shards, former.addr)
	}
	return successor
}

func (s *shard) lastSlot() Slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.slot
}

// slotOf returns a slot that leads to a shard, or to its successor if it has moved.
func (r *Recovery) slotOf(s *shard) (slot Slot, moved bool) {
	c, slot := r.node.cluster, s.lastSlot()
	if c == nil || c.knownOwner(slot) == s.addr {
		return slot, false
	}
	if other, hasSlots := c.primaries()[s.addr]; hasSlots && !r.node.oneSlot() {
		return other, false
	}
	return slot, true
}
