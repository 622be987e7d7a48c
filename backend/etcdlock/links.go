package etcdlock

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/store/storeurl"
)

// http2Preface is the preface and an empty SETTINGS frame, which any gRPC server answers.
const http2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"

// checkReachable succeeds once one member answers. etcd's client would keep trying in silence,
// and report a refused connection or a bad certificate as a timeout.
func (t target) checkReachable(ctx context.Context) (failure error) {
	ctx, cancel := context.WithCancel(ctx)
	var handshakes sync.WaitGroup
	defer handshakes.Wait()
	defer cancel()
	outcomes := make(chan error, len(t.hosts))
	for _, host := range t.hosts {
		handshakes.Go(func() {
			err := t.handshake(ctx, host)
			if err != nil {
				err = fmt.Errorf("etcd at %s: %w", host, storeurl.TLSAdvice(t.tls).Explain(cmp.Or(ctx.Err(), err)))
			}
			outcomes <- err
		})
	}
	for range t.hosts {
		err := <-outcomes
		if err == nil {
			return nil
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}

func (t target) handshake(ctx context.Context, host string) error {
	dial := new(net.Dialer).DialContext
	if t.tls != nil {
		config := t.tls.Clone()
		config.NextProtos = []string{"h2"}
		dial = (&tls.Dialer{Config: config}).DialContext
	}
	conn, err := dial(ctx, "tcp", host)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, _ = io.WriteString(conn, http2Preface) // the read gives a better error
	_, err = conn.Read(make([]byte, 1))
	return err
}

// links is the connections of a client that dibs opened. gRPC takes over 10 s to give
// up on one that has fallen silent, and meanwhile sends renewals down it (G10).
type links struct {
	mu   sync.Mutex
	open map[*link]struct{}
}

// minSilence keeps callers with short deadlines from closing connections that are sound.
const minSilence = 900 * time.Millisecond

type link struct {
	net.Conn
	owner *links

	// These are instants. unanswered is the first write since the last read, or 0.
	lastWrite, unanswered atomic.Int64
}

func (ls *links) dial(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	l := &link{Conn: conn, owner: ls}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.open[l] = struct{}{}
	return l, nil
}

// dropSilent is called when a call has timed out. It closes the connections that were written to
// during the call, and were silent for the second half of it.
func (ls *links) dropSilent(began time.Time) {
	waited := time.Since(began)
	if waited < minSilence {
		return
	}
	from, halfway := instantOf(began), instantOf(began.Add(waited/2))
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for l := range ls.open {
		unanswered := instant(l.unanswered.Load())
		silent := unanswered != 0 && unanswered <= halfway
		if silent && instant(l.lastWrite.Load()) >= from {
			_ = l.Conn.Close()
		}
	}
}

func (l *link) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	l.unanswered.Store(0)
	return n, err
}

func (l *link) Write(p []byte) (int, error) {
	now := int64(instantOf(time.Now()))
	l.lastWrite.Store(now)
	l.unanswered.CompareAndSwap(0, now)
	return l.Conn.Write(p)
}

func (l *link) Close() error {
	l.owner.mu.Lock()
	delete(l.owner.open, l)
	l.owner.mu.Unlock()
	return l.Conn.Close()
}
