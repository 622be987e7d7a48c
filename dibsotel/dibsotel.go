// Package dibsotel reports a dibs client's waits, holds and losses as
// OpenTelemetry metrics and spans.
//
// A span is made when its wait or hold ends, so the work done under a lock appears
// beside the hold's span and not inside it. Spans carry the lock's name. Metrics do
// not, as names are unbounded: see [WithGroup]. docs/observability.md lists both.
package dibsotel

import (
	"cmp"
	"context"
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/dibs/dibs"
)

const scope = "github.com/dibs/dibs/dibsotel"

type config struct {
	meters  metric.MeterProvider
	tracers trace.TracerProvider
	group   func(name string) string
}

// Option configures the observer.
type Option func(*config)

// WithMeterProvider replaces the global meter provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) { c.meters = provider }
}

// WithTracerProvider replaces the global tracer provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(c *config) { c.tracers = provider }
}

// WithGroup adds the attribute dibs.group, which group derives from the name of a
// lock or the key of Once: "stock" from "stock:42", say. It must be quick, always
// give the same group for a name, and have few results. "" means no group.
func WithGroup(group func(name string) string) Option {
	return func(c *config) { c.group = group }
}

// New returns an observer to pass to [dibs.WithObserver]. Clients may share one.
func New(opts ...Option) (dibs.Observer, error) {
	var c config
	for _, opt := range opts {
		opt(&c)
	}
	metrics, err := newMetrics(cmp.Or(c.meters, otel.GetMeterProvider()).Meter(scope))
	if err != nil {
		return nil, err
	}
	tracer := cmp.Or(c.tracers, otel.GetTracerProvider()).Tracer(scope)
	return func(ctx context.Context, event dibs.Event) {
		attributes := c.attributes(event)
		metrics.record(ctx, event, attributes)
		traceEvent(ctx, tracer, event, attributes)
	}, nil
}

// attributes are the same for all events of one acquisition.
func (c config) attributes(event dibs.Event) attribute.Set {
	list := make([]attribute.KeyValue, 0, 3)
	list = append(list, attribute.String("dibs.mode", string(event.Mode)), attribute.Bool("dibs.once", event.Once))
	if c.group != nil {
		if group := c.group(event.Name); group != "" {
			list = append(list, attribute.String("dibs.group", group))
		}
	}
	return attribute.NewSet(list...)
}

// outcome returns the attribute that says how the event's wait or hold ended.
func outcome(event dibs.Event) attribute.KeyValue {
	const key = attribute.Key("dibs.outcome")
	switch err := event.Err; {
	case event.Kind == dibs.EventReleased && err != nil:
		return key.String("release_failed")
	case event.Kind != dibs.EventFailed:
		return key.String(string(event.Kind))
	case errors.Is(err, dibs.ErrBusy):
		return key.String("busy")
	case errors.Is(err, dibs.ErrUnavailable):
		return key.String("unavailable")
	case gaveUp(err):
		return key.String("canceled")
	}
	return key.String("error")
}

func gaveUp(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, dibs.ErrClosed)
}
