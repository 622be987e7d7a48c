package natslock

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A server does not store that a message fell out of a key's history. After a crash it
// takes the newest that it finds, so a key whose last message was purged comes back with
// an older value. A purge is stored. So the history is deep, and is purged before it fills.
const (
	history  = jetstream.KeyValueMaxHistory
	maxDepth = history / 2

	depthHeader = "Dibs-Depth"
)

var errChanged = errors.New("the key is at another revision")

// message is the last of a key. It has no value if the key is absent or marked as deleted.
type message struct {
	value    []byte
	revision uint64 // 0 if there is none
	depth    int    // how many messages the key has, at most
	written  time.Time
}

// last asks the stream's leader. Mirrors would answer a bucket's own Get too.
func (s *store) last(ctx context.Context, v view, key string) (message, error) {
	m, err := v.leader.GetLastMsg(s.streamName(), s.subject(key), nats.Context(ctx))
	if errors.Is(err, nats.ErrMsgNotFound) {
		return message{}, nil
	} else if err != nil {
		return message{}, s.failed(v, err)
	}
	depth, err := strconv.Atoi(m.Header.Get(depthHeader))
	if err != nil {
		depth = maxDepth
	}
	return message{m.Data, m.Sequence, depth, m.Time}, nil
}

func (s *store) create(ctx context.Context, v view, key string, value []byte) (message, error) {
	written, err := s.replace(ctx, v, key, message{}, value)
	if !errors.Is(err, errChanged) {
		return written, err
	}
	found, err := s.last(ctx, v, key)
	if err != nil {
		return message{}, err
	} else if len(found.value) > 0 {
		return message{}, errChanged
	}
	return s.replace(ctx, v, key, found, value)
}

// replace writes value, or deletes the key if that is nil, if its last message is still old.
func (s *store) replace(ctx context.Context, v view, key string, old message, value []byte) (message, error) {
	next := message{value: value, depth: old.depth%maxDepth + 1}
	m := &nats.Msg{Subject: s.subject(key), Data: value, Header: nats.Header{}}
	if value == nil {
		m.Header.Set("KV-Operation", "DEL")
	} else {
		m.Header.Set(depthHeader, strconv.Itoa(next.depth))
	}
	var err error
	if next.revision, err = s.publishAt(ctx, v, m, old.revision); err != nil {
		return message{}, err
	}
	switch {
	case value == nil: // the delete marker goes too, or each name would take space for good
		s.purgeBefore(ctx, v, key, next.revision+1)
	case old.depth >= maxDepth:
		s.purgeBefore(ctx, v, key, next.revision)
	}
	return next, nil
}

// purgeBefore is only tidying: the write before it has succeeded.
func (s *store) purgeBefore(ctx context.Context, v view, key string, revision uint64) {
	_ = v.stream.Purge(ctx, jetstream.WithPurgeSubject(s.subject(key)), jetstream.WithPurgeSequence(revision))
}

// publishAt stores m if its key is at that revision. The library must not send it again
// when nobody answers, since the server that comes back may have forgotten.
func (s *store) publishAt(ctx context.Context, v view, m *nats.Msg, revision uint64) (next uint64, _ error) {
	ack, err := v.js.PublishMsg(ctx, m, jetstream.WithExpectLastSequencePerSubject(revision), jetstream.WithRetryAttempts(0))
	if errors.Is(err, jetstream.ErrKeyExists) {
		return 0, errChanged
	} else if err != nil {
		return 0, s.failed(v, err)
	}
	return ack.Sequence, nil
}
