// This program is built inside a release. It is a worker that fights for the same
// names as this checkout's, and records with that release's package history.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/dibs/dibs"
	_ "github.com/dibs/dibs/backend/mysqllock"
	_ "github.com/dibs/dibs/backend/pglock"
	_ "github.com/dibs/dibs/backend/redislock"
	_ "github.com/dibs/dibs/backend/redlock"
	_ "github.com/dibs/dibs/backend/sqlitelock"
	_ "github.com/dibs/dibs/backend/zklock"
	"github.com/dibs/dibs/e2e/internal/history"
)

const ttl = 2 * time.Second

func main() {
	var config struct {
		Store  struct{ URL string }
		Routes map[string]string
	}
	if err := json.Unmarshal([]byte(os.Getenv("DIBS_TORTURE_WORKER")), &config); err != nil {
		log.Fatal(err)
	}
	url := config.Store.URL
	for server, proxy := range config.Routes {
		url = strings.ReplaceAll(url, server, proxy)
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	locks, err := dibs.Open(ctx, url, dibs.WithTTL(ttl))
	for ; err != nil && ctx.Err() == nil; locks, err = dibs.Open(ctx, url, dibs.WithTTL(ttl)) {
		time.Sleep(100 * time.Millisecond)
	}
	if err != nil {
		log.Fatal(err)
	}

	record := history.NewRecorder(os.Stdout)
	var goroutines sync.WaitGroup
	repeat := func(job func()) {
		goroutines.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(rand.N(100 * time.Millisecond)) {
				job()
			}
		})
	}
	for name, mode := range map[string]dibs.Mode{"hot": dibs.Exclusive, "slow": dibs.Exclusive, "hot {mixed}": dibs.Shared, "slow/mixed": dibs.Shared, "ticket": dibs.Exclusive} {
		option := map[dibs.Mode]dibs.Option{dibs.Shared: dibs.WithShared()}[mode]
		repeat(func() {
			_ = locks.Do(ctx, name, func(ctx context.Context) error {
				defer record.Acquired(dibs.FromContext(ctx, name), history.Terms{Mode: mode, TTL: ttl}).Releasing()
				record.Note("by-the-release")
				time.Sleep(rand.N(5 * time.Millisecond))
				return nil
			}, option)
		})
	}
	repeat(func() {
		key := fmt.Sprint("job:", int64(history.Now())/int64(200*time.Millisecond))
		call := record.Once(key)
		if result, err := locks.Once(ctx, key, 5*time.Second, func(context.Context) ([]byte, error) {
			value := fmt.Sprintf("released-%x", rand.Uint32())
			call.Ran(value)
			return []byte(value), nil
		}); err == nil {
			call.Answered(result)
		}
	})
	goroutines.Wait()
	_ = locks.Close()
}
