package rig

import (
	"bytes"
	"net"
	"sync"
	"time"
)

// Direction is which way bytes flow through a Proxy.
type Direction int

// The directions, which combine with |.
const (
	Requests Direction = 1 << iota
	Replies
)

// Proxy is a TCP proxy on loopback that injects network faults.
type Proxy struct {
	Addr string

	pumps sync.WaitGroup

	mu         sync.Mutex
	target     string
	changed    *sync.Cond
	links      map[*link]struct{}
	blocked    Direction
	delay      time.Duration
	linger     time.Duration
	replyLoss  *replyLoss
	hold       []byte // the next request that contains it is held back
	held       bool
	roundTrips int
	closed     bool
}

// link is one proxied connection. Its flags are under Proxy.mu.
type link struct {
	client, server net.Conn
	pendingLoss    *replyLoss // its next reply is lost
	dead           bool       // it passes nothing, for good
	closed         bool
	asking         bool // the last bytes were a request's
}

type replyLoss struct {
	marker []byte
	done   chan struct{}
}

// NewProxy forwards to target until the test ends.
func NewProxy(t T, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("%v", err)
	}
	p := &Proxy{Addr: listener.Addr().String(), target: target, links: map[*link]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.pumps.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.pumps.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.update(func() { p.closed = true })
		p.DropConnections()
		p.pumps.Wait()
	})
	return p
}

// Redirect drops all connections, and leads new ones to target, as an address does that fails over.
func (p *Proxy) Redirect(target string) {
	p.update(func() { p.target = target })
	p.DropConnections()
}

// BlackHole holds back all bytes both ways, as a partition does, until Heal.
func (p *Proxy) BlackHole() { p.Block(Requests | Replies) }

// Block holds back the bytes that flow one way, until Heal. TCP loses nothing,
// so they arrive late.
func (p *Proxy) Block(direction Direction) { p.update(func() { p.blocked = direction }) }

// Delay adds this much to each round trip, half each way.
func (p *Proxy) Delay(roundTrip time.Duration) { p.update(func() { p.delay = roundTrip / 2 }) }

// WaitForTarget keeps a new connection open for this long while the target
// refuses it, for clients that retry a refusal but not a hang-up.
func (p *Proxy) WaitForTarget(timeout time.Duration) { p.update(func() { p.linger = timeout }) }

// HoldBack stalls a connection at the next request that contains marker, while all
// others flow. Heal delivers the request, even if its sender has hung up.
func (p *Proxy) HoldBack(marker string) { p.update(func() { p.hold, p.held = []byte(marker), false }) }

// HeldBack reports whether HoldBack has caught its request.
func (p *Proxy) HeldBack() (held bool) {
	p.update(func() { held = p.held })
	return held
}

// Heal ends Block, BlackHole, HoldBack and Delay, and disarms LoseReply.
func (p *Proxy) Heal() { p.update(func() { p.blocked, p.hold, p.delay, p.replyLoss = 0, nil, 0, nil }) }

// LoseReply lets the next request that contains marker reach the server, then
// cuts its connection in place of the reply, and closes the channel.
func (p *Proxy) LoseReply(marker string) <-chan struct{} {
	t := &replyLoss{marker: []byte(marker), done: make(chan struct{})}
	p.update(func() { p.replyLoss = t })
	return t.done
}

// DropConnections resets every open connection.
func (p *Proxy) DropConnections() {
	p.update(func() {
		for l := range p.links {
			p.cut(l)
		}
	})
}

// SilenceConnections makes every open connection pass nothing from now on, as
// when a NAT forgets it. New ones work.
func (p *Proxy) SilenceConnections() {
	p.update(func() {
		for l := range p.links {
			l.dead = true
		}
	})
}

// Connections counts the open connections.
func (p *Proxy) Connections() (n int) {
	p.update(func() { n = len(p.links) })
	return n
}

// RoundTrips counts the times that a connection turned from asking to being answered.
func (p *Proxy) RoundTrips() (n int) {
	p.update(func() { n = p.roundTrips })
	return n
}

func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

func (p *Proxy) cut(l *link) {
	l.closed = true
	delete(p.links, l)
	_ = l.client.Close()
	_ = l.server.Close()
}

func (p *Proxy) serve(client net.Conn) {
	var giveUp time.Time
	var target string
	p.update(func() { giveUp, target = time.Now().Add(p.linger), p.target })
	server, err := net.Dial("tcp", target)
	for err != nil && time.Now().Before(giveUp) {
		time.Sleep(10 * time.Millisecond)
		server, err = net.Dial("tcp", target)
	}
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.update(func() {
		p.links[l] = struct{}{}
		if p.closed {
			p.cut(l)
		}
	})
	p.pumps.Go(func() { p.pump(l, Requests, client, server) })
	p.pump(l, Replies, server, client)
}

type chunk struct {
	data []byte
	read time.Time
}

// pump reads and writes on separate goroutines, so that delays overlap as they
// do on a wire.
func (p *Proxy) pump(l *link, direction Direction, from, to net.Conn) {
	chunks := make(chan chunk, 1024)
	p.pumps.Go(func() {
		defer close(chunks)
		buffer := make([]byte, 32<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			chunks <- chunk{bytes.Clone(buffer[:n]), time.Now()}
		}
	})
	var wire sleeper
	defer wire.close()
	for c := range chunks {
		if delay, pass := p.admit(l, direction, c.data); pass {
			wire.sleepUntil(c.read.Add(delay))
			_, _ = to.Write(c.data) // the other pump's read notices a dead peer
		}
	}
	p.admit(l, direction, nil) // a partition holds back the FIN as well
	p.update(func() { p.cut(l) })
}

// admit waits while data is blocked or held back, and then decides whether it is delivered.
func (p *Proxy) admit(l *link, direction Direction, data []byte) (delay time.Duration, pass bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	held := direction == Requests && p.hold != nil && !p.held && bytes.Contains(data, p.hold)
	p.held = p.held || held
	for (p.blocked&direction != 0 || held && p.hold != nil) && !l.closed {
		p.changed.Wait()
	}
	switch {
	case l.closed || l.dead || data == nil:
		return 0, false
	case direction == Requests:
		l.asking = true
		if p.replyLoss != nil && bytes.Contains(data, p.replyLoss.marker) {
			l.pendingLoss, p.replyLoss = p.replyLoss, nil
		}
	case l.pendingLoss != nil:
		close(l.pendingLoss.done)
		p.cut(l)
		return 0, false
	case l.asking:
		l.asking = false
		p.roundTrips++
	}
	return p.delay, true
}
