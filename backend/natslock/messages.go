package natslock

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var (
	errChanged = errors.New("the key is at another revision")
	errNotKept = errors.New("the server confirmed a write, and does not show it")
)

// message is the last of a key. It has no value if the key is absent or marked as deleted.
type message struct {
	value    []byte
	revision uint64 // 0 if there is none
	written  time.Time
}

// last asks the stream's leader. The key-value API's Get may be answered by a mirror, which can be
// behind.
func (s *store) last(ctx context.Context, v view, key string) (message, error) {
	m, err := v.leader.GetLastMsg(s.streamName(), s.subject(key), nats.Context(ctx))
	if errors.Is(err, nats.ErrMsgNotFound) {
		return message{}, nil
	} else if err != nil {
		return message{}, s.failed(v, err)
	}
	return message{m.Data, m.Sequence, m.Time}, nil
}

// readBack is last for a key whose write at that revision was confirmed.
//
// NATS 2.9 can come out of a crash with an old message of a key that it cannot look up. The key
// then seems absent, and each write to it is confirmed and dropped, until that message is purged.
func (s *store) readBack(ctx context.Context, v view, key string, revision uint64) (message, error) {
	m, err := s.last(ctx, v, key)
	if err != nil || m.revision >= revision {
		return m, err
	}
	if m.revision == 0 {
		s.purgeBefore(ctx, v, key, revision)
	}
	return message{}, errNotKept
}

// purgeBefore removes a key's messages that a later one has replaced. If it fails, they only stay longer.
func (s *store) purgeBefore(ctx context.Context, v view, key string, revision uint64) {
	_ = v.stream.Purge(ctx, jetstream.WithPurgeSubject(s.subject(key)), jetstream.WithPurgeSequence(revision))
}

func (s *store) create(ctx context.Context, v view, key string, value []byte) (revision uint64, _ error) {
	revision, err := s.replace(ctx, v, key, 0, value)
	if err == nil && v.mayDropWrites() {
		_, err = s.readBack(ctx, v, key, revision)
	}
	if !errors.Is(err, errChanged) {
		return revision, err
	}
	found, err := s.last(ctx, v, key)
	if err != nil {
		return 0, err
	} else if len(found.value) > 0 {
		return 0, errChanged
	}
	return s.replace(ctx, v, key, found.revision, value)
}

// replace writes value, or deletes the key if that is nil, if the key is at that revision.
func (s *store) replace(ctx context.Context, v view, key string, revision uint64, value []byte) (next uint64, _ error) {
	m := &nats.Msg{Subject: s.subject(key), Data: value}
	if value == nil {
		m.Header = nats.Header{"KV-Operation": {"DEL"}}
	}
	// The library must not resend when nobody answers, since the server that comes back may have forgotten.
	ack, err := v.js.PublishMsg(ctx, m, jetstream.WithExpectLastSequencePerSubject(revision), jetstream.WithRetryAttempts(0))
	if errors.Is(err, jetstream.ErrKeyExists) {
		return 0, errChanged
	} else if err != nil {
		return 0, s.failed(v, err)
	}
	if value == nil { // the delete marker goes too, or each name would take space for good
		s.purgeBefore(ctx, v, key, ack.Sequence+1)
	}
	return ack.Sequence, nil
}
