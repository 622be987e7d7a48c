package otel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
	"github.com/dibs/dibs/dibsotel"
)

type observed struct {
	*dibs.Client
	t        *testing.T
	observer dibs.Observer
	reader   *sdkmetric.ManualReader
	spans    *tracetest.SpanRecorder
	tracer   trace.Tracer
}

func observe(t *testing.T, opts ...dibsotel.Option) *observed {
	o := &observed{t: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(o.spans))
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(o.reader))
	var err error
	if o.observer, err = dibsotel.New(append(opts, dibsotel.WithTracerProvider(tracers), dibsotel.WithMeterProvider(meters))...); err != nil {
		t.Fatal(err)
	}
	o.Client, o.tracer = dibs.New(memlock.New(), dibs.WithObserver(o.observer)), tracers.Tracer("test")
	t.Cleanup(func() { _ = o.Close() })
	return o
}

func text(set attribute.Set) string {
	return strings.ReplaceAll(set.Encoded(attribute.DefaultEncoder()), "dibs.", "")
}

// series returns a line for each: its value, or a histogram's count and sum.
func (o *observed) series() (lines []string) {
	var collected metricdata.ResourceMetrics
	if err := o.reader.Collect(context.Background(), &collected); err != nil {
		o.t.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				lines = append(lines, fmt.Sprintf("%s{%s} %d", m.Name, text(point.Attributes), point.Value))
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				lines = append(lines, fmt.Sprintf("%s{%s} %d %.0f%s", m.Name, text(point.Attributes), point.Count, point.Sum, m.Unit))
			}
		}
	}
	return lines
}

func (o *observed) endedSpans() (lines []string) {
	for _, span := range o.spans.Ended() {
		lines = append(lines, fmt.Sprintf("%s{%s} %v %v", span.Name(), text(attribute.NewSet(span.Attributes()...)),
			span.EndTime().Sub(span.StartTime()).Round(time.Second), span.Status().Code))
	}
	return lines
}

func wantLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	for _, line := range want {
		if !slices.Contains(got, line) {
			t.Errorf("no line %s in\n%s", line, strings.Join(got, "\n"))
		}
	}
}

func sleep(d time.Duration) func(context.Context) error {
	return func(context.Context) error { time.Sleep(d); return nil }
}

func TestWaitsAndHoldsAreCountedAndTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t)
		ctx, request := o.tracer.Start(t.Context(), "request")
		lease, _ := o.Acquire(ctx, "a", dibs.WithLabel("backup"))
		status, _ := o.Inspect(ctx, "a")
		h := status.Holders[0]
		holder := fmt.Sprintf("holder.host=%s,holder.id=%s,holder.label=backup,holder.pid=%d", h.Host, h.ID, h.PID)
		go func() { _ = o.Do(ctx, "a", sleep(2*time.Second), dibs.WithShared()) }()
		_, _ = o.Acquire(ctx, "a", dibs.WithWait(3*time.Second))
		wantLines(t, o.series(),
			"dibs.held{mode=exclusive,once=false} 1",
			"dibs.waiting{mode=exclusive,once=false} 0",
			"dibs.waiting{mode=shared,once=false} 1",
			"dibs.losses{mode=exclusive,once=false} 0",
			"dibs.wait.duration{mode=exclusive,once=false,outcome=busy} 1 3s")

		_ = lease.Release(ctx)
		time.Sleep(time.Minute)
		wantLines(t, o.series(),
			"dibs.held{mode=exclusive,once=false} 0",
			"dibs.held{mode=shared,once=false} 0",
			"dibs.waiting{mode=shared,once=false} 0",
			"dibs.wait.duration{mode=shared,once=false,outcome=acquired} 1 3s",
			"dibs.hold.duration{mode=shared,once=false,outcome=released} 1 2s")
		wantLines(t, o.endedSpans(),
			"dibs.wait{"+holder+",mode=exclusive,name=a,once=false,outcome=busy} 3s Unset",
			"dibs.wait{"+holder+",mode=shared,name=a,once=false,outcome=acquired} 3s Unset",
			fmt.Sprintf("dibs.hold{mode=exclusive,name=a,once=false,outcome=released,token=%d} 3s Unset", lease.Token()),
			"dibs.hold{mode=shared,name=a,once=false,outcome=released} 2s Unset")
		for _, span := range o.spans.Ended() {
			if !span.Parent().Equal(request.SpanContext()) {
				t.Errorf("%s is not a child of the caller's span", span.Name())
			}
		}
	})
}

func TestALossCountsOnceAndMarksItsSpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t)
		_ = o.Do(t.Context(), "a", sleep(time.Minute), dibs.WithLimit(2), dibs.WithoutRenewal(), dibs.WithTTL(4*time.Second))
		wantLines(t, o.series(),
			"dibs.losses{mode=permit,once=false} 1",
			"dibs.held{mode=permit,once=false} 0",
			"dibs.hold.duration{mode=permit,once=false,outcome=lost} 1 4s")
		wantLines(t, o.endedSpans(), "dibs.hold{mode=permit,name=a,once=false,outcome=lost} 4s Error")
	})
}

func TestNamesReachMetricsOnlyAsGroups(t *testing.T) {
	o := observe(t, dibsotel.WithGroup(func(name string) string { return map[bool]string{true: "stock"}[strings.HasPrefix(name, "stock:")] }))
	for i := range 100 {
		_ = o.Do(t.Context(), fmt.Sprint("stock:", i), sleep(0))
		_, _ = o.Once(t.Context(), fmt.Sprint("mail:", i), time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
	}
	series := o.series()
	wantLines(t, series, "dibs.held{group=stock,mode=exclusive,once=false} 0", "dibs.held{mode=exclusive,once=true} 0")
	if len(series) != 2*8 {
		t.Errorf("got %d series, want two of each instrument", len(series))
	}
}

func TestOnlyFaultsAreErrors(t *testing.T) {
	timedOutInAnOutage := errors.Join(dibs.ErrUnavailable, context.DeadlineExceeded)
	for _, c := range []struct {
		kind                  dibs.EventKind
		err                   error
		span, outcome, status string
	}{
		{dibs.EventFailed, timedOutInAnOutage, "wait", "unavailable", "Error"},
		{dibs.EventFailed, context.Canceled, "wait", "canceled", "Unset"},
		{dibs.EventFailed, dibs.ErrClosed, "wait", "canceled", "Unset"},
		{dibs.EventFailed, dibs.ErrDeadlock, "wait", "error", "Error"},
		{dibs.EventReleased, dibs.ErrUnavailable, "hold", "release_failed", "Error"},
	} {
		o := observe(t)
		o.observer(t.Context(), dibs.Event{Kind: c.kind, Name: "a", Mode: dibs.Shared, Err: c.err})
		wantLines(t, o.series(), fmt.Sprintf("dibs.%s.duration{mode=shared,once=false,outcome=%s} 1 0s", c.span, c.outcome))
		wantLines(t, o.endedSpans(), fmt.Sprintf("dibs.%s{mode=shared,name=a,once=false,outcome=%s} 0s %s", c.span, c.outcome, c.status))
	}
}

func TestAFailedRenewalAndAnOutageAreCountedAndNotedOnTheCallersSpan(t *testing.T) {
	o := observe(t)
	ctx, request := o.tracer.Start(t.Context(), "request")
	o.observer(ctx, dibs.Event{Kind: dibs.EventRenewalFailed, Name: "a", Mode: dibs.Exclusive, Err: dibs.ErrUnavailable})
	o.observer(ctx, dibs.Event{Kind: dibs.EventOutage, Name: "a", Mode: dibs.Exclusive, Err: dibs.ErrUnavailable})
	o.observer(ctx, dibs.Event{Kind: "of a later release"})
	request.End()
	wantLines(t, o.series(), "dibs.renewal.failures{mode=exclusive,once=false} 1", "dibs.wait.outages{mode=exclusive,once=false} 1")
	if events := o.spans.Ended()[0].Events(); len(events) != 2 || events[0].Name != "dibs.renewal_failed" || events[1].Name != "dibs.outage" {
		t.Errorf("got %v", events)
	}
}

type refusingProvider struct{ noop.MeterProvider }

func (refusingProvider) Meter(string, ...metric.MeterOption) metric.Meter { return refusingMeter{} }

type refusingMeter struct{ noop.Meter }

func (refusingMeter) Int64Counter(string, ...metric.Int64CounterOption) (metric.Int64Counter, error) {
	return nil, errors.ErrUnsupported
}

func TestAnInstrumentThatIsRefusedFailsNew(t *testing.T) {
	if _, err := dibsotel.New(dibsotel.WithMeterProvider(refusingProvider{})); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
