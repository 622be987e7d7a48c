// Metrics keeps a few workers competing for locks, and serves what dibs measures
// to Prometheus on loopback, until it is interrupted.
//
//	go run ./examples/metrics [-port 9464] [-url redis://localhost:6379]
//	curl http://127.0.0.1:9464/metrics
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/dibsotel"
	"github.com/dibs/dibs/examples/internal/demo"
)

var port = flag.Int("port", 9464, "the loopback port to serve on")

func main() { demo.Main(run, nil) }

func run(ctx context.Context, env *demo.Env) error {
	exporter, err := prometheus.New()
	if err != nil {
		return err
	}
	observer, err := dibsotel.New(
		dibsotel.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(exporter))),
		dibsotel.WithGroup(func(name string) string { return strings.TrimRight(name, ":0123456789") }),
	)
	if err != nil {
		return err
	}
	locks, err := dibs.Open(ctx, env.URL, dibs.WithObserver(observer), dibs.WithLogger(slog.Default()))
	if err != nil {
		return err
	}
	defer locks.Close()

	url, stop, err := demo.Listen(*port, promhttp.Handler())
	if err != nil {
		return err
	}
	defer stop()
	fmt.Println(url + "/metrics")

	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() { work(ctx, locks) })
	}
	workers.Wait()
	return nil
}

func work(ctx context.Context, locks *dibs.Client) {
	for ctx.Err() == nil {
		err := locks.Do(ctx, fmt.Sprint("example:stock:", rand.N(2)), func(context.Context) error {
			time.Sleep(rand.N(100 * time.Millisecond))
			return nil
		}, dibs.WithWait(50*time.Millisecond))
		if err != nil && !errors.Is(err, dibs.ErrBusy) && ctx.Err() == nil {
			slog.Error("locking failed", "error", err)
			time.Sleep(time.Second)
		}
	}
}
