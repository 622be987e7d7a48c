// Package natslock keeps locks in a NATS JetStream key-value bucket, which it makes on
// first use. The bucket has to be in a file, and have one replica.
//
// Importing the package registers URLs of the form
//
//	nats://[user:password@]host[:port][/bucket]
//
// and the schemes tls, ws and wss. docs/backends/nats.md has the other settings.
//
// The package is a module of its own. It is built on [caslock] and uses only the public
// API, so it is also the worked example for those who add a store.
package natslock

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/dibs/dibs/backend/caslock"
)

func init() {
	for scheme := range schemes {
		caslock.Register(scheme, open)
	}
}

const clockKey = "clock"

// store keeps each key as the last message on a subject of the bucket's stream.
type store struct {
	*connection
	bucket string

	mu     sync.Mutex
	known  view
	epochs uint64
}

func open(ctx context.Context, rawURL string) (caslock.Store, error) {
	options, bucket, err := parse(rawURL)
	if err != nil {
		return nil, err
	}
	c, err := connect(ctx, options)
	if err != nil {
		return nil, err
	}
	return &store{connection: c, bucket: bucket}, nil
}

func (s *store) streamName() string { return "KV_" + s.bucket }

func (s *store) subject(key string) string { return "$KV." + s.bucket + "." + key }

// version says which message a value is. Revisions repeat when a server forgets, and epochs do not.
type version struct{ epoch, revision uint64 }

func (v version) String() string { return fmt.Sprint(v.epoch, v.revision) }

func parseVersion(text string) (v version) {
	_, _ = fmt.Sscan(text, &v.epoch, &v.revision) // any other text matches no epoch
	return v
}

// Get takes a missing bucket for an empty one, so that looking makes nothing.
func (s *store) Get(ctx context.Context, key string) (value []byte, _ string, _ error) {
	v, err := s.view(ctx)
	if err != nil || v.stream == nil {
		return nil, "", err
	}
	m, err := s.last(ctx, v, key)
	if err != nil || len(m.value) == 0 {
		return nil, "", err
	}
	return m.value, version{v.epoch, m.revision}.String(), nil
}

func (s *store) Swap(ctx context.Context, key, at string, value []byte) (next string, swapped bool, _ error) {
	if at == "" && value == nil {
		return "", false, nil
	}
	v, err := s.viewToWrite(ctx)
	if err != nil {
		return "", false, err
	}
	from := parseVersion(at)
	var revision uint64
	switch {
	case at == "":
		revision, err = s.create(ctx, v, key, value)
	case from.epoch != v.epoch:
		return "", false, nil
	default:
		revision, err = s.replace(ctx, v, key, from.revision, value)
	}
	if errors.Is(err, errChanged) {
		return "", false, nil
	}
	return version{v.epoch, revision}.String(), err == nil, err
}

// Keys asks for the stream's subjects, since the bucket's own listing can miss a key while others change.
func (s *store) Keys(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		subjects, err := s.subjects(ctx)
		if err != nil {
			yield("", err)
			return
		}
		for subject := range subjects {
			if key := strings.TrimPrefix(subject, s.subject("")); strings.HasPrefix(key, prefix) && !yield(key, nil) {
				return
			}
		}
	}
}

func (s *store) subjects(ctx context.Context) (map[string]uint64, error) {
	v, err := s.view(ctx)
	if err != nil || v.stream == nil {
		return nil, err
	}
	info, err := v.stream.Info(ctx, jetstream.WithSubjectFilter(s.subject(">")))
	if err != nil {
		return nil, s.failed(v, err)
	}
	return info.State.Subjects, nil
}

// Now has the server stamp a message, and reads the last one. Another client may have written
// that, but it was during the call too.
func (s *store) Now(ctx context.Context) (now time.Time, within time.Duration, _ error) {
	v, err := s.view(ctx)
	if err != nil {
		return now, 0, err
	}
	if v.stream == nil { // there is no deadline to judge, and no version to swap at
		return time.Now(), 0, nil
	}
	ack, err := v.js.Publish(ctx, s.subject(clockKey), []byte{0})
	if err != nil {
		return now, 0, s.failed(v, err)
	}
	// A direct get is quicker, and here its revision shows whether a mirror's answer will do.
	direct, err := v.stream.GetLastMsgForSubject(ctx, s.subject(clockKey))
	if err == nil && direct.Sequence >= ack.Sequence {
		return direct.Time, 0, nil
	}
	stamped, err := s.readBack(ctx, v, clockKey, ack.Sequence)
	return stamped.written, 0, err
}

// Diagnose always warns, since only the system account can see a server's sync_interval.
func (s *store) Diagnose(ctx context.Context) []caslock.Warning {
	warnings := []caslock.Warning{{
		Check: "sync",
		Detail: "by default NATS confirms a write before it is on disk, and a client cannot see that setting. If so, a power cut can lose the last two minutes. " +
			"Holders put their locks back, but nobody does that for a ticket or a Once record: the ticket's lock is granted again, and the work runs again",
		Cure: "set sync_interval: always in the server's jetstream block, which needs NATS 2.10 or later",
	}}
	if l, err := s.current(ctx); err == nil && l.mayDropWrites() {
		warnings = append(warnings, caslock.Warning{
			Check:  "version",
			Detail: "NATS " + l.conn.ConnectedServerVersion() + " can lose a key's newest value in a crash, even one that is on disk, and with it a ticket or a Once record",
			Cure:   "upgrade to NATS 2.10 or later",
		})
	}
	return warnings
}
