package natslock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A client cannot ask when a bucket's server started, and in a cluster need not be connected
// to it. So the bucket has a key that is written once, and a consumer in memory that is
// handed that key once. A restart loses the consumer's state, and the time of the delivery
// names the incarnation.
const (
	incarnationKey      = "incarnation"
	incarnationConsumer = "dibs-incarnation"

	// never is the consumer's AckWait. When that runs out, a server can note a new delivery time.
	never = 100 * 365 * 24 * time.Hour
)

const (
	// recheckAfter is how long an incarnation is trusted where a restart breaks the link. The next
	// check finds a bucket that was deleted and made again.
	recheckAfter = time.Second

	// recheckRemoteAfter is less than any server takes to restart and join its cluster.
	recheckRemoteAfter = 20 * time.Millisecond

	// maxSwapDelay is how long after a check a swap may leave without a new one.
	maxSwapDelay = 2 * recheckAfter
)

// Incarnation implements caslock.Forgetful.
func (s *store) Incarnation(ctx context.Context) (name string, disconnected <-chan struct{}, _ error) {
	v, err := s.view(ctx)
	if err != nil {
		return "", nil, err
	}
	validFor := recheckAfter
	if !v.onOwnServer {
		validFor = recheckRemoteAfter
	}
	if v.stream == nil || time.Since(v.checkedAt) >= validFor {
		if v, err = s.check(ctx, v); err != nil {
			return "", nil, err
		}
	}
	return v.incarnation, v.closed, nil
}

// viewToWrite returns a bucket that exists, and checks the incarnation first if the last check is
// too old.
func (s *store) viewToWrite(ctx context.Context) (view, error) {
	v, err := s.view(ctx)
	if err != nil {
		return view{}, err
	}
	if v.incarnation != "" && time.Since(v.checkedAt) >= maxSwapDelay {
		return s.check(ctx, v)
	}
	return s.ensureBucket(ctx, v)
}

// check asks for the incarnation, and begins an epoch if that is another.
func (s *store) check(ctx context.Context, v view) (_ view, err error) {
	began := time.Now()
	if time.Since(v.lookedUpAt) >= recheckAfter {
		if v, err = s.lookUpBucket(ctx, v.link); err != nil {
			return view{}, err
		}
	}
	if v, err = s.ensureBucket(ctx, v); err != nil {
		return view{}, err
	}
	ctx, done := v.untilDenied(ctx)
	at, err := s.deliveredAt(ctx, v)
	if err = done(err); err != nil {
		return view{}, fmt.Errorf("asking whether the server has restarted: %w", s.failed(v, err))
	}
	return s.updateView(v.link, func(v *view) {
		if name := strconv.FormatInt(at.UnixNano(), 10); name != v.incarnation {
			s.epochs++
			v.epoch, v.incarnation = s.epochs, name
		}
		v.checkedAt = began
	})
}

// deliveredAt returns the time at which the key was delivered to the consumer. If it has not been,
// deliveredAt has it delivered.
func (s *store) deliveredAt(ctx context.Context, v view) (time.Time, error) {
	for {
		consumer, err := v.stream.Consumer(ctx, incarnationConsumer)
		missing := errors.Is(err, jetstream.ErrConsumerNotFound)
		if err != nil && !missing {
			return time.Time{}, err
		}
		if !missing && consumer.CachedInfo().Delivered.Last != nil {
			return *consumer.CachedInfo().Delivered.Last, nil
		}
		if !missing && consumer.CachedInfo().Delivered.Consumer > 0 {
			// It has moved to another server without that time, and would never get the key again.
			if err := v.stream.DeleteConsumer(ctx, incarnationConsumer); err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
				return time.Time{}, err
			}
			continue
		}
		if _, err := s.create(ctx, v, incarnationKey, []byte{0}); err != nil && !errors.Is(err, errChanged) {
			return time.Time{}, err
		}
		if missing {
			consumer, err = v.stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
				Durable: incarnationConsumer, Description: "Tells dibs of a restart.",
				FilterSubject: s.subject(incarnationKey), MemoryStorage: true, AckWait: never,
			})
			if err != nil {
				return time.Time{}, err
			}
		}
		delivery, err := consumer.FetchNoWait(1)
		if err != nil {
			return time.Time{}, err
		}
		<-delivery.Messages() // empty if another client got the key
	}
}
