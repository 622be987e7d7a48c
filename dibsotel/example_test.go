package dibsotel_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
	"github.com/dibs/dibs/dibsotel"
)

func Example() {
	spans := tracetest.NewSpanRecorder()
	observer, err := dibsotel.New(
		// Without this option, spans go to the global provider.
		dibsotel.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))),
		dibsotel.WithGroup(func(name string) string {
			kind, _, _ := strings.Cut(name, ":")
			return kind
		}),
	)
	if err != nil {
		log.Fatal(err)
	}
	locks := dibs.New(memlock.New(), dibs.WithObserver(observer))
	defer locks.Close()

	if err := locks.Do(context.Background(), "stock:42", func(context.Context) error { return nil }); err != nil {
		log.Print(err)
	}
	for _, span := range spans.Ended() {
		fmt.Println(span.Name())
	}
	// Output:
	// dibs.wait
	// dibs.hold
}
