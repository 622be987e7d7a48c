package natslock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// maxViewAge is how long a change to the bucket's settings can go unseen with recovery off.
const maxViewAge = time.Minute

// view is what the store has learnt of its bucket over one link.
type view struct {
	*link
	epoch uint64 // changes with the link and with the incarnation

	stream      jetstream.Stream // nil if the bucket is missing
	onOwnServer bool             // the bucket's server cannot restart while the link lasts
	lookedUpAt  time.Time

	incarnation string // empty until it is asked for
	checkedAt   time.Time
}

func (s *store) cached(l *link) view {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known.link != l {
		s.epochs++
		s.known = view{link: l, epoch: s.epochs}
	}
	return s.known
}

// updateView changes the view, unless its link has been replaced.
func (s *store) updateView(l *link, change func(*view)) (view, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known.link != l {
		return view{}, nats.ErrConnectionClosed
	}
	change(&s.known)
	return s.known, nil
}

// failed returns err with its likely cause. The bucket may be gone, so the next call looks again.
func (s *store) failed(v view, err error) error {
	_, _ = s.updateView(v.link, func(v *view) { v.lookedUpAt, v.checkedAt = time.Time{}, time.Time{} })
	return v.explain(err)
}

// view returns the bucket as it is, which may be missing.
func (s *store) view(ctx context.Context) (view, error) {
	l, err := s.current(ctx)
	if err != nil {
		return view{}, err
	}
	if v := s.cached(l); v.stream != nil && time.Since(v.lookedUpAt) < maxViewAge {
		return v, nil
	}
	return s.lookUpBucket(ctx, l)
}

func (s *store) lookUpBucket(ctx context.Context, l *link) (view, error) {
	ctx, done := l.untilDenied(ctx)
	began := time.Now()
	stream, err := l.js.Stream(ctx, s.streamName())
	err = done(err)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return s.updateView(l, func(v *view) {
			if v.stream != nil && began.After(v.lookedUpAt) {
				s.epochs++
				*v = view{link: l, epoch: s.epochs}
			}
		})
	} else if err != nil {
		return view{}, fmt.Errorf("opening the JetStream bucket: %w", err)
	}
	info := stream.CachedInfo()
	if err := s.checkBucketConfig(info.Config); err != nil {
		return view{}, err
	}
	standsAlone := l.conn.ConnectedClusterName() == ""
	return s.updateView(l, func(v *view) {
		v.stream, v.lookedUpAt = stream, began
		v.onOwnServer = standsAlone && info.Cluster != nil && info.Cluster.Leader == l.conn.ConnectedServerName()
	})
}

// checkBucketConfig names a setting with which the bucket loses or repeats locks.
func (s *store) checkBucketConfig(c jetstream.StreamConfig) error {
	discardsOld := c.Discard != jetstream.DiscardNew && (c.MaxBytes > 0 || c.MaxMsgs > 0)
	var must string
	switch {
	case c.Storage != jetstream.FileStorage:
		must = "be in a file, and not in memory"
	case c.MaxAge > 0:
		must = "have no TTL"
	case c.Mirror != nil || len(c.Sources) > 0:
		must = "be no mirror and have no sources"
	case c.Retention != jetstream.LimitsPolicy || discardsOld:
		must = "not discard old messages"
	case c.Replicas > 1: // nothing in an answer shows that it is from a leader that was replaced
		must = "have one replica, since a leader that is cut off goes on answering reads"
	default:
		return nil
	}
	return fmt.Errorf("%w: the bucket %q must %s", errors.ErrUnsupported, s.bucket, must)
}

// ensureBucket makes the bucket if it is missing.
func (s *store) ensureBucket(ctx context.Context, v view) (view, error) {
	if v.stream != nil {
		return v, nil
	}
	making, done := v.untilDenied(ctx)
	_, err := v.js.CreateKeyValue(making, jetstream.KeyValueConfig{Bucket: s.bucket})
	err = done(err)
	if err != nil && !errors.Is(err, jetstream.ErrBucketExists) {
		return view{}, fmt.Errorf("making the bucket: %w", err)
	}
	if v, err = s.lookUpBucket(ctx, v.link); err != nil {
		return view{}, err
	}
	return s.ensureBucket(ctx, v)
}
