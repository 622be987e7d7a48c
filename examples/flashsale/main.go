//go:build unix

// Flashsale sells 100 items to 10,000 buyers through four server processes, in
// three ways. A sync.Mutex oversells, as each process has its own. dibs and
// optimistic locking sell exactly 100, even though one server is killed and
// another frozen between reading the stock and writing it.
//
//	go run ./examples/flashsale [-url redis://localhost:6379]
//
// shop.go is the part to copy.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/dibs/dibs/examples/internal/demo"
	"github.com/dibs/dibs/guard/sqlguard"
)

const (
	items   = 100
	servers = 4
)

var buyers = flag.Int("buyers", 10_000, "how many buyers come")

func main() { demo.Main(run, serve) }

func run(ctx context.Context, env *demo.Env) error {
	if *buyers < items {
		return fmt.Errorf("-buyers is %d, and must be at least %d", *buyers, items)
	}
	rows := []string{"method\tfaults\tbuyers\titems\tsold\toversold\tstale writes refused\ttime"}
	for _, method := range []string{withMutex, withDibs, optimistic} {
		s := &sale{method: method}
		if err := s.run(ctx, env); err != nil {
			return fmt.Errorf("%s: %w", method, err)
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%d\t%d\t%d\t%d\t%d\t%.1fs",
			method, s.bank.faults(), *buyers, items, s.sold, s.sold-items, s.refused.Load(), s.took.Seconds()))
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n", strings.Join(rows, "\n"))
	return table.Flush()
}

type sale struct {
	method string
	fleet  demo.Fleet
	bank   *bank

	served, won, refused atomic.Int64
	sold                 int64
	took                 time.Duration
}

func (s *sale) run(ctx context.Context, env *demo.Env) error {
	if _, err := env.DB.ExecContext(ctx, schema, items); err != nil {
		return err
	}
	s.bank = &bank{hostile: s.method != withMutex}
	bankURL, closeBank, err := demo.Listen(0, s.bank)
	if err != nil {
		return err
	}
	defer closeBank()
	if s.fleet, err = env.Start(servers, s.method, bankURL); err != nil {
		return err
	}
	defer s.fleet.Stop()
	s.bank.setFleet(s.fleet)

	fmt.Fprintf(os.Stderr, "%s:\n", s.method)
	start := time.Now()
	if err := demo.Crowd(ctx, *buyers, s.buy); err != nil {
		return err
	}
	s.took = time.Since(start)
	if err := env.DB.QueryRowContext(ctx, "SELECT COUNT(*) FROM orders").Scan(&s.sold); err != nil {
		return err
	}
	if s.sold != s.won.Load() {
		return fmt.Errorf("%d buyers were told that they had an item, but there are %d orders", s.won.Load(), s.sold)
	}
	return nil
}

// buy tries one server after another until it has an answer, or nobody has had one for a minute.
func (s *sale) buy(ctx context.Context, buyer int) error {
	served, since := s.served.Load(), time.Now()
	for attempt := 0; ; attempt++ {
		reply, err := demo.Post(ctx, fmt.Sprintf("%s/?buyer=%d&retry=%t", s.fleet.URL(buyer+attempt), buyer, attempt > 0), nil)
		if err == nil {
			s.count(reply.Body)
			return nil
		}
		if now := s.served.Load(); now != served {
			served, since = now, time.Now()
		}
		if ctx.Err() != nil || time.Since(since) > time.Minute {
			return err
		}
		if strings.Contains(reply.Body, sqlguard.ErrStale.Error()) {
			s.refused.Add(1)
		}
	}
}

func (s *sale) count(answer string) {
	if answer == bought {
		s.won.Add(1)
	}
	if n := s.served.Add(1); n%int64(*buyers/4) == 0 {
		fmt.Fprintf(os.Stderr, "  %d of %d buyers served, %d sold\n", n, *buyers, s.won.Load())
	}
}
