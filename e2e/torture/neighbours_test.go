//go:build unix

package torture

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/mysqllock"
	"github.com/dibs/dibs/backend/pglock"
	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/e2e/internal/history"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// A neighbour is what a busy service does beside its locks. None may cost a lease (G10).
const (
	slowQueries = "slow-queries"
	burst       = "burst"
	farAway     = "far-away"

	poolSize     = 4
	burstCallers = 300 // in each worker
)

func (f fault) harmless() bool { return f.kind == slowQueries || f.kind == burst || f.kind == farAway }

func (r *run) neighbours() []fault {
	inWorkers := func(kind string) fault {
		return fault{kind, func(s *injection) {
			tell := func(line string) {
				for _, h := range s.hosts {
					_, _ = fmt.Fprintln(h.stdin, line) // it may be dead, by another fault
				}
			}
			tell(kind)
			s.wait()
			tell("")
		}}
	}
	all := []fault{inWorkers(burst)}
	if r.Pool != "" {
		all = append(all, inWorkers(slowQueries))
	}
	if len(r.servers) > 0 {
		all = append(all, fault{farAway, onLinks(func(_ *injection, p *rig.Proxy) { p.Delay(10 * time.Millisecond) })})
	}
	return all
}

// neighbours runs the neighbours inside a worker.
type neighbours struct{ present atomic.Pointer[string] }

func (n *neighbours) follow(orders io.Reader) {
	for lines := bufio.NewScanner(orders); lines.Scan(); {
		n.present.Store(new(lines.Text()))
	}
}

func (n *neighbours) run(ctx context.Context, locks *dibs.Client, query func(context.Context), record *history.Recorder) {
	for sleep(ctx, ttl/20) {
		order := n.present.Load()
		var crowd sync.WaitGroup
		repeat := func(goroutines int, work func()) {
			for range goroutines {
				crowd.Go(func() {
					for n.present.Load() == order && ctx.Err() == nil {
						work()
					}
				})
			}
		}
		switch {
		case order == nil:
		case *order == slowQueries && query != nil:
			repeat(2*poolSize, func() {
				query(ctx)
				record.Note("slow-query")
				sleep(ctx, time.Millisecond) // it may have failed at once
			})
		case *order == burst:
			repeat(burstCallers, func() {
				ctx, cancel := context.WithTimeout(ctx, ttl/2)
				defer cancel()
				name := fmt.Sprintf("burst:%x", rand.Uint64())
				if locks.Do(ctx, name, func(ctx context.Context) error {
					record.Acquired(dibs.FromContext(ctx, name), history.Terms{Mode: dibs.Exclusive, TTL: ttl}).Releasing()
					return nil
				}, dibs.WithTTL(ttl)) != nil {
					sleep(ctx, ttl)
				}
			})
		}
		crowd.Wait()
	}
}

// openSharing is open, but on a small pool of the worker's own if the store has one.
// query then keeps one of its connections for longer than a TTL.
func (s store) openSharing(ctx context.Context, via routes) (_ *dibs.Client, query func(context.Context), _ error) {
	if s.Pool == "" || len(via) == 0 {
		locks, err := s.open(ctx, via)
		return locks, nil, err
	}
	u, err := url.Parse(addressPattern.ReplaceAllStringFunc(s.URL, via.to))
	if err != nil {
		return nil, nil, err
	}
	const seconds = 2
	switch s.Pool {
	case "redis":
		client := redis.NewClient(&redis.Options{Addr: u.Host, PoolSize: poolSize})
		return dibs.New(redislock.New(client, redislock.WithRecovery(s.Recovery))), func(ctx context.Context) { client.BLPop(ctx, seconds*time.Second, "nothing") }, nil
	case "postgres":
		pool, err := pgxpool.New(ctx, fmt.Sprint(u, "?pool_max_conns=", poolSize))
		return dibs.New(pglock.New(pool, pglock.WithRecovery(s.Recovery))), func(ctx context.Context) { _, _ = pool.Exec(ctx, "SELECT pg_sleep($1)", seconds) }, err
	}
	db, err := sql.Open("mysql", u.User.Username()+"@tcp("+u.Host+")/"+strings.Trim(u.Path, "/"))
	if err != nil {
		return nil, nil, err
	}
	db.SetMaxOpenConns(poolSize)
	return dibs.New(mysqllock.New(db, mysqllock.WithRecovery(s.Recovery))), func(ctx context.Context) { _, _ = db.ExecContext(ctx, "DO SLEEP(?)", seconds) }, nil
}
