package dibsotel

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/dibs/dibs"
)

type metrics struct {
	waitTime, holdTime      metric.Float64Histogram
	waiting, held           metric.Int64UpDownCounter
	renewalFailures, losses metric.Int64Counter
	outages, recoveries     metric.Int64Counter
}

func newMetrics(meter metric.Meter) (*metrics, error) {
	// The SDK's default buckets are meant for milliseconds.
	buckets := metric.WithExplicitBucketBoundaries(.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15, 60, 300, 3600)
	seconds := metric.WithUnit("s")

	var m metrics
	var errs [8]error
	m.waitTime, errs[0] = meter.Float64Histogram("dibs.wait.duration", seconds, buckets,
		metric.WithDescription("Time from asking for a lock to getting it or giving up."))
	m.holdTime, errs[1] = meter.Float64Histogram("dibs.hold.duration", seconds, buckets,
		metric.WithDescription("Time from getting a lock to releasing or losing it."))
	m.waiting, errs[2] = meter.Int64UpDownCounter("dibs.waiting", metric.WithUnit("{call}"),
		metric.WithDescription("Calls that are waiting for a lock."))
	m.held, errs[3] = meter.Int64UpDownCounter("dibs.held", metric.WithUnit("{lease}"),
		metric.WithDescription("Leases that are held."))
	m.renewalFailures, errs[4] = meter.Int64Counter("dibs.renewal.failures", metric.WithUnit("{failure}"),
		metric.WithDescription("Attempts to renew a lease that failed."))
	m.losses, errs[5] = meter.Int64Counter("dibs.losses", metric.WithUnit("{lease}"),
		metric.WithDescription("Leases that ended before they were released."))
	m.outages, errs[6] = meter.Int64Counter("dibs.wait.outages", metric.WithUnit("{outage}"),
		metric.WithDescription("Times that a waiting call could not reach the store, and waited on."))
	m.recoveries, errs[7] = meter.Int64Counter("dibs.recoveries", metric.WithUnit("{call}"),
		metric.WithDescription("Calls and leases that met a store's recovery from a restart or a failover."))
	return &m, errors.Join(errs[:]...)
}

func (m *metrics) record(ctx context.Context, event dibs.Event, attributes attribute.Set) {
	labels := metric.WithAttributeSet(attributes)
	switch event.Kind {
	case dibs.EventWaiting:
		m.waiting.Add(ctx, 1, labels)
		m.outages.Add(ctx, 0, labels)
		m.recoveries.Add(ctx, 0, labels)
	case dibs.EventRecovery:
		m.recoveries.Add(ctx, 1, labels)
	case dibs.EventOutage:
		m.outages.Add(ctx, 1, labels)
	case dibs.EventAcquired:
		m.held.Add(ctx, 1, labels)
		// A series that first appears at 1 shows no increase, so an alert would miss the first loss.
		m.losses.Add(ctx, 0, labels)
		m.renewalFailures.Add(ctx, 0, labels)
		fallthrough
	case dibs.EventFailed:
		m.waiting.Add(ctx, -1, labels)
		m.waitTime.Record(ctx, event.Elapsed.Seconds(), labels, metric.WithAttributes(outcome(event)))
	case dibs.EventRenewalFailed:
		m.renewalFailures.Add(ctx, 1, labels)
	case dibs.EventLost:
		m.losses.Add(ctx, 1, labels)
		fallthrough
	case dibs.EventReleased:
		m.held.Add(ctx, -1, labels)
		m.holdTime.Record(ctx, event.Elapsed.Seconds(), labels, metric.WithAttributes(outcome(event)))
	}
}
