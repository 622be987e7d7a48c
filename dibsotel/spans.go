package dibsotel

import (
	"context"
	"errors"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/dibs/dibs"
)

const nameKey = attribute.Key("dibs.name")

func traceEvent(ctx context.Context, tracer trace.Tracer, event dibs.Event, attributes attribute.Set) {
	switch event.Kind {
	case dibs.EventAcquired, dibs.EventFailed:
		backdatedSpan(ctx, tracer, "dibs.wait", event, attributes)
	case dibs.EventReleased, dibs.EventLost:
		backdatedSpan(ctx, tracer, "dibs.hold", event, attributes)
	case dibs.EventRenewalFailed, dibs.EventOutage, dibs.EventRecovery:
		trace.SpanFromContext(ctx).AddEvent("dibs."+string(event.Kind),
			trace.WithAttributes(nameKey.String(event.Name), attribute.String("exception.message", event.Err.Error())))
	}
}

func backdatedSpan(ctx context.Context, tracer trace.Tracer, name string, event dibs.Event, attributes attribute.Set) {
	end := time.Now()
	list := append(attributes.ToSlice(), nameKey.String(event.Name), outcome(event))
	if event.Token != 0 {
		// As text, because tokens pass 2^53 and trace viewers would round them.
		list = append(list, attribute.String("dibs.token", strconv.FormatInt(event.Token, 10)))
	}
	if h := event.Holder; h != nil {
		list = append(list, attribute.String("dibs.holder.host", h.Host), attribute.Int("dibs.holder.pid", h.PID),
			attribute.String("dibs.holder.label", h.Label), attribute.String("dibs.holder.id", h.ID))
	}
	_, span := tracer.Start(ctx, name, trace.WithTimestamp(end.Add(-event.Elapsed)), trace.WithAttributes(list...))
	if isFault(event) {
		span.SetStatus(codes.Error, event.Err.Error())
	}
	span.End(trace.WithTimestamp(end))
}

// isFault is false for a lock that was busy and for a wait that was called off:
// those are ordinary answers.
func isFault(event dibs.Event) bool {
	if event.Kind != dibs.EventFailed || errors.Is(event.Err, dibs.ErrUnavailable) {
		return event.Err != nil
	}
	return !errors.Is(event.Err, dibs.ErrBusy) && !gaveUp(event.Err)
}
