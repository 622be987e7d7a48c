//go:build unix

package torture

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/dibs/dibs/e2e/internal/history"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// fault is a kind of trouble. inject causes it, calls injection.wait to let it last, and returns once it has
// healed it.
type fault struct {
	kind   string
	inject func(*injection)
}

func (f fault) String() string { return f.kind }

// injection is one occurrence of a fault.
type injection struct {
	*rand.Rand
	hosts []*host
	wait  func()
	entry history.Fault
}

// losesWrites must be called just before the store forgets what it acknowledged.
func (s *injection) losesWrites(how history.Loss) { s.entry.Start, s.entry.Loss = history.Now(), how }

func pick[T any](s *injection, items []T) T { return items[s.IntN(len(items))] }

// freezable is a server that can be frozen. A PostgreSQL server cannot, as its connections run on.
type freezable interface {
	Freeze()
	Thaw()
}

func freeze[S freezable](s *injection, servers ...S) {
	for _, server := range servers {
		server.Freeze()
		defer server.Thaw()
	}
	s.wait()
}

type restartable interface {
	Kill()
	Restart()
}

// crash kills servers, and brings them back on what their folders hold.
func crash[S restartable](s *injection, servers ...S) {
	for _, server := range servers {
		server.Kill()
	}
	s.wait()
	for _, server := range servers {
		server.Restart()
	}
}

var processFaults = []fault{
	{"kill-holder", func(s *injection) { kill(s, s.stopWorker(true)) }},
	{"kill-waiter", func(s *injection) { kill(s, s.stopWorker(false)) }},
	{"kill-all", func(s *injection) { kill(s, s.hosts...) }},
	{"pause-holder", func(s *injection) { resume(s, s.stopWorker(true)) }},
	{"pause-waiter", func(s *injection) { resume(s, s.stopWorker(false)) }},
}

// stopWorker sends SIGSTOP to a worker that holds the slow lock, or to one that
// waits for it. While another fault keeps everyone from holding, any will do.
func (s *injection) stopWorker(holder bool) *host {
	order := s.Perm(len(s.hosts))
	victim := s.hosts[order[0]]
	within(2*ttl, func() bool {
		return slices.ContainsFunc(order, func(i int) bool {
			victim = s.hosts[i]
			victim.catchUp()
			return victim.log.Holds(slow) == holder
		})
	})
	victim.signal(syscall.SIGSTOP)
	return victim
}

func kill(s *injection, victims ...*host) {
	for _, victim := range victims {
		victim.kill()
	}
	s.wait()
	for _, victim := range victims {
		victim.start()
	}
}

func resume(s *injection, victim *host) {
	s.wait()
	victim.signal(syscall.SIGCONT)
}

var networkFaults = []fault{
	{"black-hole", onLinks(func(_ *injection, p *rig.Proxy) { p.BlackHole() })},
	{"requests-held", onLinks(func(_ *injection, p *rig.Proxy) { p.Block(rig.Requests) })},
	{"replies-held", onLinks(func(_ *injection, p *rig.Proxy) { p.Block(rig.Replies) })},
	{"delay", onLinks(func(s *injection, p *rig.Proxy) { p.Delay(ttl >> s.IntN(6)) })},
	{"silent-connections", onLinks(func(_ *injection, p *rig.Proxy) { p.SilenceConnections() })},
	{"lost-replies", repeatedly(func(p *rig.Proxy) { p.LoseReply("") })},
	{"reset-connections", repeatedly((*rig.Proxy).DropConnections)},
}

// links returns one host's links, or every host's, and at times to only some of the servers.
func (s *injection) links() (links []*rig.Proxy) {
	hosts := s.hosts[1:]
	if s.IntN(3) > 0 {
		hosts = []*host{pick(s, hosts)}
	}
	partial := s.IntN(3) == 0
	for _, h := range hosts {
		servers := s.Perm(len(h.proxies))
		if partial {
			servers = servers[:1+s.IntN(len(servers))]
		}
		for _, i := range servers {
			links = append(links, h.proxies[i])
		}
	}
	return links
}

func onLinks(disrupt func(*injection, *rig.Proxy)) func(*injection) {
	return func(s *injection) {
		for _, link := range s.links() {
			disrupt(s, link)
			defer link.Heal()
		}
		s.wait()
	}
}

// repeatedly makes a lasting fault of a disruption that is over in an instant.
func repeatedly(disrupt func(*rig.Proxy)) func(*injection) {
	return func(s *injection) {
		links, ticks, over := s.links(), time.Tick(ttl/10), make(chan struct{})
		for _, link := range links {
			defer link.Heal()
		}
		defer func() { over <- struct{}{} }()
		go func() {
			for {
				select {
				case <-ticks:
					for _, link := range links {
						disrupt(link)
					}
				case <-over:
					return
				}
			}
		}()
		s.wait()
	}
}
