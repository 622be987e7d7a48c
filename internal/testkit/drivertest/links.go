package drivertest

import (
	"sync"

	"github.com/dibs/dibs/internal/testkit/rig"
)

func direct(addr string) string { return addr }

// links is one client's fault proxies, one for each server that it dials.
type links struct {
	owner lateCleanup

	mu      sync.Mutex
	proxies map[string]*rig.Proxy // by server address
	fault   func(*rig.Proxy)
}

func (w *world) newLinks() *links {
	l := &links{owner: lateCleanup{T: w}, proxies: map[string]*rig.Proxy{}}
	w.Cleanup(l.owner.run)
	return l
}

func (l *links) route(addr string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.proxies[addr] == nil {
		l.proxies[addr] = rig.NewProxy(&l.owner, addr)
		if l.fault != nil {
			l.fault(l.proxies[addr])
		}
	}
	return l.proxies[addr].Addr
}

// inject applies a fault to the links, present and future.
func (l *links) inject(fault func(*rig.Proxy)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = fault
	for _, proxy := range l.proxies {
		fault(proxy)
	}
}

func (l *links) heal() { l.inject((*rig.Proxy).Heal) }

// eachProxy visits the present links.
func (l *links) eachProxy(visit func(*rig.Proxy)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, proxy := range l.proxies {
		visit(proxy)
	}
}

// lateCleanup keeps proxies that are made on demand until their client is closed.
type lateCleanup struct {
	rig.T
	mu       sync.Mutex
	cleanups []func()
}

func (l *lateCleanup) Cleanup(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cleanups = append(l.cleanups, f)
}

func (l *lateCleanup) run() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.cleanups {
		f()
	}
}
