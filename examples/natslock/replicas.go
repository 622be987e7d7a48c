package natslock

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// serverVersion is major, minor and patch.
type serverVersion [3]int

// oldestWithReplicas is the oldest server that replicas were tested on. Up to 2.9.20, two
// swaps at one revision of a replicated key can both succeed.
var oldestWithReplicas = serverVersion{2, 10, 27}

func (v serverVersion) String() string { return fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2]) }

func versionOf(conn *nats.Conn) (v serverVersion) {
	_, _ = fmt.Sscanf(conn.ConnectedServerVersion(), "%d.%d.%d", &v[0], &v[1], &v[2]) // an unknown one counts as old
	return v
}

func (v serverVersion) isBefore(other serverVersion) bool { return slices.Compare(v[:], other[:]) < 0 }

const codeWrongLastMsgID jetstream.ErrorCode = 10070

// confirmedLast is last for a replicated stream, whose leader goes on answering reads for
// some seconds after it was cut off and replaced.
//
// It follows the read with a write at that revision, which also expects a message ID that
// none has. The server checks that ID last, once a majority has taken the write into its
// log. So that refusal, which stores nothing, proves that the revision was the present one.
func (s *store) confirmedLast(ctx context.Context, v view, key string) (message, error) {
	for {
		m, err := s.last(ctx, v, key)
		if err != nil {
			return message{}, err
		}
		probe := &nats.Msg{Subject: s.subject(key), Data: m.value, Header: nats.Header{jetstream.ExpectedLastMsgIDHeader: {"none"}}}
		_, err = s.publishAt(ctx, v, probe, m.revision)
		if hasCode(err, codeWrongLastMsgID) {
			return m, nil
		} else if err != nil && !errors.Is(err, errChanged) {
			return message{}, err
		}
	}
}
