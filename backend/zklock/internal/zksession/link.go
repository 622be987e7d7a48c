package zksession

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// What the link knows of the wire format. Each packet begins with its length.
const (
	handshakeHead = 20  // of the reply: length, protocol version, timeout, session ID
	maxHandshake  = 256 // with its password
	requestHead   = 16  // of a read: length, xid, opcode, length of the path

	opGetData      = 4
	opGetChildren2 = 12

	tlsAlert = 21 // the first byte of a TLS server's answer to plain text
)

// A connection that leaves a request unanswered for a fifth of the timeout is
// dropped. The library waits two thirds of it, which is too late to save a lease.
const (
	minReplyTimeout  = 250 * time.Millisecond
	maxReplyTimeout  = 3 * time.Second
	replyTimePerByte = 2 * time.Microsecond
)

var (
	errNotZooKeeper = errors.New("its reply is not ZooKeeper's")
	errHungUp       = fmt.Errorf("it hung up: %w", io.EOF)
)

// link is one connection as the library sees it. The library writes each packet
// with one call, and reads from one goroutine at a time.
type link struct {
	net.Conn
	session *Session
	reader  *bufio.Reader
	dialled time.Time
	closed  chan struct{}
	close   func() error

	deadline sync.Mutex
	waiting  bool // a request has been sent since the last bytes came, and a deadline is set

	// Fixed once the handshake has been read:
	handshakeRead bool
	sessionID     int64 // 0 if the session had expired
	timeout       time.Duration
	replyTimeout  time.Duration

	// The reader's:
	heard   time.Time
	readErr error

	// Under Session.mu:
	promoted   bool
	dropped    bool
	standalone bool // fixed once promoted
	probes     activityLog
}

// newLink wraps conn, which is raw or TLS over it.
func (s *Session) newLink(conn, raw net.Conn, replyTimeout time.Duration) *link {
	l := &link{
		Conn: conn, session: s, reader: bufio.NewReaderSize(conn, 16<<10),
		dialled: time.Now(), closed: make(chan struct{}), replyTimeout: replyTimeout,
	}
	hangUp := sync.OnceValue(func() error {
		close(l.closed)
		return raw.Close() // TLS would wait to say goodbye
	})
	unhook := context.AfterFunc(s.open, func() { _ = hangUp() })
	l.close = func() error {
		unhook()
		return hangUp()
	}
	return l
}

func (l *link) Close() error { return l.close() }

// SetReadDeadline ignores the library's deadlines in favour of the link's own.
func (l *link) SetReadDeadline(time.Time) error { return nil }

func (l *link) cause() error {
	if errors.Is(l.readErr, io.EOF) {
		return errHungUp
	}
	return cmp.Or(l.readErr, errHungUp)
}

func (l *link) Read(p []byte) (n int, err error) {
	if !l.handshakeRead {
		err = l.peekHandshake()
	}
	if err == nil && l.reader.Buffered() == 0 {
		if _, err = l.reader.Peek(1); err == nil {
			l.noteReply()
		}
	}
	if err != nil {
		l.readErr = err
		return 0, err
	}
	return l.reader.Read(p)
}

func (l *link) noteRequest(size int) {
	l.deadline.Lock()
	defer l.deadline.Unlock()
	if !l.waiting {
		l.waiting = true
		_ = l.Conn.SetReadDeadline(time.Now().Add(l.replyTimeout + time.Duration(size)*replyTimePerByte))
	}
}

func (l *link) noteReply() {
	l.heard = time.Now()
	l.deadline.Lock()
	defer l.deadline.Unlock()
	if l.waiting {
		l.waiting = false
		_ = l.Conn.SetReadDeadline(time.Time{})
	}
}

func (l *link) peekHandshake() error {
	head, err := l.reader.Peek(handshakeHead)
	if len(head) > 0 && head[0] == tlsAlert {
		return errHungUp
	}
	if len(head) >= 4 && binary.BigEndian.Uint32(head) > maxHandshake {
		return errNotZooKeeper
	}
	if err == nil { // wait for all of it while the deadline stands
		head, err = l.reader.Peek(max(handshakeHead, 4+int(binary.BigEndian.Uint32(head))))
	}
	if err != nil {
		return err
	}
	timeout := time.Duration(int32(binary.BigEndian.Uint32(head[8:]))) * time.Millisecond
	id := int64(binary.BigEndian.Uint64(head[12:]))
	if id != 0 && timeout <= 0 {
		return errNotZooKeeper
	}
	l.handshakeRead, l.sessionID, l.timeout = true, id, timeout
	if id != 0 {
		l.session.negotiated.Store(int64(timeout))
	}
	l.replyTimeout = min(max(timeout/5, minReplyTimeout, 3*time.Since(l.dialled)), maxReplyTimeout)
	l.noteReply()
	return nil
}

func (l *link) Write(packet []byte) (int, error) {
	if l.handshakeRead {
		l.flagWatch(packet)
	}
	l.noteRequest(len(packet))
	// The failure is left for the reader to find: the library deadlocks if it
	// cannot write its credentials.
	if _, err := l.Conn.Write(packet); err != nil {
		_ = l.Close()
	}
	return len(packet), nil
}

// flagWatch sets the last field of a read if its node is watched.
func (l *link) flagWatch(packet []byte) {
	if len(packet) <= requestHead {
		return
	}
	op, flag := binary.BigEndian.Uint32(packet[8:]), len(packet)-1
	if (op == opGetData || op == opGetChildren2) &&
		l.session.watched(Watch{Path: string(packet[requestHead:flag]), Data: op == opGetData}) {
		packet[flag] = 1
	}
}

// expiredConn answers a handshake as a server does for an expired session: with
// zeros. Nothing else makes the library start a new session.
func expiredConn() net.Conn {
	const length = handshakeHead // all but the first field, then an empty password
	reply := make([]byte, 4+length)
	binary.BigEndian.PutUint32(reply, length)
	unused, _ := net.Pipe()
	return cannedConn{Conn: unused, reply: bytes.NewReader(reply)}
}

type cannedConn struct {
	net.Conn
	reply io.Reader
}

func (c cannedConn) Read(p []byte) (int, error)  { return c.reply.Read(p) }
func (c cannedConn) Write(p []byte) (int, error) { return len(p), nil }
