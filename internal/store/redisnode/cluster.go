package redisnode

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	reloadPause = 100 * time.Millisecond // between two readings of the slots
	askNextIn   = 100 * time.Millisecond // while the node that was asked for them is silent
	maxHops     = 5
)

// cluster knows which primary has which slot, and has its own connections to
// each. It takes only the settings of a redis.ClusterClient: that waits for the
// slowest shard of a pipeline, sends WAIT to any node, and may ask a hung node
// for the slots and wait for ever.
type cluster struct {
	options *redis.ClusterOptions
	refusal func() error    // why the caller's client cannot be used; it asks a server once
	ctx     context.Context // ends at close
	running *background.Group

	mu      sync.Mutex
	servers map[string]*server // by address
	members []string
	owners  []string // by slot; nil until read
	readAt  time.Time
	readErr error
	reading chan struct{} // closed when the reading under way ends
}

func newCluster(options *redis.ClusterOptions) *cluster {
	c := &cluster{options: options, servers: map[string]*server{}}
	c.running, c.ctx = background.NewGroup()
	return c
}

func (c *cluster) close() {
	c.running.Stop()
	c.mu.Lock()
	for _, server := range c.servers {
		server.close()
	}
	c.mu.Unlock()
	c.running.Wait()
}

// spawn runs work on a goroutine that close waits for. After close the work still has
// to run, so that it can report its failure.
func (c *cluster) spawn(work func()) {
	if !c.running.Go(work) {
		go work()
	}
}

// server returns the connections to addr. After close, every call on them fails.
func (c *cluster) server(addr string) *server {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.servers[addr] == nil {
		c.servers[addr] = &server{shared: c.newClient(addr), openSpare: func() *redis.Client { return c.newClient(addr) }}
		if c.ctx.Err() != nil {
			c.servers[addr].close()
		}
	}
	return c.servers[addr]
}

func (c *cluster) newClient(addr string) *redis.Client {
	o := c.options
	dialer := o.Dialer
	if dialer == nil {
		dialer = MemberDialer(o.TLSConfig, driver.CallTimeout, o.Addrs)
	}
	member := ownOptions(&redis.Options{
		Addr: addr, ClientName: o.ClientName, Protocol: o.Protocol, Dialer: dialer, OnConnect: o.OnConnect, TLSConfig: o.TLSConfig.Clone(),
		Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
		CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,
		ConnMaxIdleTime:              o.ConnMaxIdleTime, ConnMaxLifetime: o.ConnMaxLifetime,
	})
	return o.NewClient(member)
}

// primaries returns the first slot of each, by its address. It goes by the last reading.
func (c *cluster) primaries() map[string]Slot {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := map[string]Slot{}
	for slot, addr := range c.owners {
		if _, seen := first[addr]; addr != "" && !seen {
			first[addr] = Slot(slot)
		}
	}
	return first
}

func (c *cluster) slotOfEachPrimary() []Slot { return slices.Sorted(maps.Values(c.primaries())) }

// knownOwner is empty until the slots have been read.
func (c *cluster) knownOwner(slot Slot) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.owners == nil {
		return ""
	}
	return c.owners[slot]
}

// owner returns the address of the slot's primary.
func (c *cluster) owner(ctx context.Context, slot Slot) (string, error) {
	c.mu.Lock()
	age := time.Since(c.readAt)
	c.mu.Unlock()
	addr := c.knownOwner(slot)
	switch {
	case addr == "":
		if err := c.awaitReload(ctx); err != nil {
			return "", err
		}
	case c.options.ClusterSlots != nil && age > time.Second:
		// Servers under Sentinel do not redirect, and a deposed one still takes writes.
		ctx, cancel := context.WithTimeout(ctx, 2*reloadPause)
		defer cancel()
		_ = c.awaitReload(ctx)
	default:
		return addr, nil
	}
	addr = c.knownOwner(slot)
	if addr == "" {
		return "", fmt.Errorf("no node of the cluster has slot %d", slot)
	}
	return addr, nil
}

func (c *cluster) awaitReload(ctx context.Context) error {
	select {
	case <-c.reload():
	case <-ctx.Done():
		return fmt.Errorf("no node told the cluster's slots: %w", ctx.Err())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.readErr
}

// reload has the slots read again, in the background.
func (c *cluster) reload() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reading != nil {
		return c.reading
	}
	done := make(chan struct{})
	pause := reloadPause - time.Since(c.readAt)
	addrs := slices.Concat(shuffled(c.members), shuffled(c.options.Addrs))
	started := c.running.Go(func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(c.ctx, driver.CallTimeout)
		defer cancel()
		background.Sleep(ctx, pause)
		_ = c.adopt(c.readSlots(ctx, addrs))
	})
	if started {
		c.reading = done
	} else {
		c.readErr = redis.ErrClosed
		close(done)
	}
	return done
}

func shuffled(addrs []string) []string {
	addrs = slices.Clone(addrs)
	rand.Shuffle(len(addrs), func(i, j int) { addrs[i], addrs[j] = addrs[j], addrs[i] })
	return addrs
}

type layout struct {
	ranges []redis.ClusterSlot
	err    error
}

// readSlots asks one node after another, without waiting long for any.
func (c *cluster) readSlots(ctx context.Context, addrs []string) layout {
	if err := c.refusal(); err != nil {
		return layout{err: err}
	}
	if c.options.ClusterSlots != nil {
		ranges, err := background.Abandonable(ctx, func() ([]redis.ClusterSlot, error) { return c.options.ClusterSlots(ctx) })
		return layout{ranges, err}
	}
	answers := make(chan layout, len(addrs))
	last := layout{err: errors.New("the cluster client has no address")}
	for asked, failed := 0, 0; failed < len(addrs) && last.err != nil; {
		var next <-chan time.Time
		if asked < len(addrs) {
			addr := addrs[asked]
			c.spawn(func() { answers <- c.askSlots(ctx, addr) })
			asked, next = asked+1, time.After(askNextIn)
		}
		select {
		case last = <-answers:
			failed++
		case <-next:
		case <-ctx.Done():
			return layout{err: fmt.Errorf("none of %s told the cluster's slots: %w", strings.Join(addrs[:asked], ", "), ctx.Err())}
		}
	}
	return last
}

func (c *cluster) askSlots(ctx context.Context, addr string) layout {
	ranges, err := untilDeadline(ctx, c.server(addr).shared).ClusterSlots(ctx).Result() //nolint:staticcheck,nolintlint // Redis 6.2 has no CLUSTER SHARDS
	l := layout{ranges: ranges}
	switch {
	case err != nil && strings.Contains(err.Error(), "cluster support disabled"):
		l.err = driver.Invalidf("redis at %s is not a cluster node: use redis:// or a redis.Client", addr)
	case err != nil:
		l.err = fmt.Errorf("asking %s for the cluster's slots: %w", addr, err)
	case len(l.ranges) == 0:
		l.err = fmt.Errorf("the cluster of %s has no slots assigned", addr)
	}
	for _, r := range l.ranges {
		for i := range r.Nodes {
			r.Nodes[i].Addr = reachable(r.Nodes[i].Addr, addr)
		}
	}
	return l
}

// reachable completes an address that the node at from gave. A node that does
// not know how it is reached gives no host, or a loopback one.
func reachable(addr, from string) string {
	colon := strings.LastIndexByte(addr, ':')
	host, port := strings.Trim(addr[:max(colon, 0)], "[]"), addr[colon+1:]
	if host == "" || host == "?" || net.ParseIP(host).IsLoopback() {
		host, _, _ = net.SplitHostPort(from)
	}
	return net.JoinHostPort(host, port)
}

func (c *cluster) adopt(l layout) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reading, c.readAt, c.readErr = nil, time.Now(), l.err
	if l.err == nil && !slices.ContainsFunc(l.ranges, func(r redis.ClusterSlot) bool { return len(r.Nodes) > 0 }) {
		c.readErr = errors.New("the cluster has no slots assigned")
	}
	if c.readErr != nil {
		return c.readErr
	}
	former := c.members
	c.owners, c.members = make([]string, slots), nil
	for _, r := range l.ranges {
		for slot := max(r.Start, 0); slot <= min(r.End, slots-1) && len(r.Nodes) > 0; slot++ {
			c.owners[slot] = r.Nodes[0].Addr
		}
		for _, node := range r.Nodes {
			if !slices.Contains(c.members, node.Addr) {
				c.members = append(c.members, node.Addr)
			}
		}
	}
	for _, addr := range former {
		if server := c.servers[addr]; server != nil && !slices.Contains(c.members, addr) {
			server.close()
			delete(c.servers, addr)
		}
	}
	return nil
}
