package dibs_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
)

func TestBadInputIsRefusedByNameBeforeTheStoreIsAsked(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		once := func(key string, keep time.Duration, opts ...dibs.Option) error {
			_, err := c.Once(bg, key, keep, func(context.Context) ([]byte, error) { return nil, nil }, opts...)
			return err
		}
		open := func(url string, opts ...dibs.ClientOption) error {
			_, err := dibs.Open(bg, url, opts...)
			return err
		}
		for cause, err := range map[string]error{
			"name is empty":         c.Do(bg, "", nothing),
			"513 bytes":             c.Do(bg, strings.Repeat("n", 513), nothing),
			`"a\n" has a control`:   c.Do(bg, "a\n", nothing),
			`"a\u0085" has a`:       c.Do(bg, "a\u0085", nothing),
			"not valid UTF-8":       c.DoAll(bg, []string{"a", "\xff"}, nothing),
			"no names":              c.DoAll(bg, nil, nothing),
			"function is nil":       c.Lead(bg, "n", nil),
			"TTL is 30ns":           c.Do(bg, "n", nothing, dibs.WithTTL(30)),
			"TTL is 25h":            c.Do(bg, "n", nothing, dibs.WithTTL(25*time.Hour)),
			"cannot be negative":    c.Do(bg, "n", nothing, dibs.WithWait(-1)),
			"limit is 0":            c.Do(bg, "n", nothing, dibs.WithLimit(0)),
			"not both":              c.Do(bg, "n", nothing, dibs.WithLimit(2), dibs.WithShared()),
			"label":                 c.Do(bg, "n", nothing, dibs.WithLabel("\x1b[2J")),
			"key is empty":          once("", time.Hour),
			"keep a result is 0s":   once("k", 0),
			"cannot be shared":      once("k", time.Hour, dibs.WithShared()),
			"URL is empty":          open(" "),
			"no scheme":             open("user:hunter2@localhost:6379"),
			"mysql://user:":         open("root:hunter2@tcp(localhost:3306)/db"),
			`backend/redislock"`:    open("redis+sentinel://:hunter2@localhost"),
			`scheme "etcd"`:         open("etcd://:hunter2@localhost"),
			"TTL is 0s":             open("mem://", dibs.WithTTL(0)),
			"TTL is 1ms":            dibs.New(f.backend, dibs.WithTTL(time.Millisecond)).Do(bg, "n", nothing),
			"backend is the zero":   dibs.New(dibs.Backend{}).Do(bg, "n", nothing),
			"nothing may follow me": open("mem://name"),
		} {
			f.want(err, dibs.ErrInvalid)
			if !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
				f.Errorf("%q should mention %q, and no password", err, cause)
			}
		}
		if calls := link.acquires.Load(); calls > 0 {
			f.Fatalf("%d calls reached the store", calls)
		}
	})
}

func TestOpenTakesAURLAsItWasPasted(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, err := dibs.Open(bg, " MEM://\r\n")
		f.want(err, nil)
		f.want(c.Do(bg, "n", nothing), nil)
		f.want(c.Close(), nil)
	})
}

func TestG9_CloseStopsRenewingAndWaitsOutAForgottenLease(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		lease := f.acquire(c, "n")
		validUntil := lease.ValidUntil()
		f.want(c.Close(), nil)
		f.want(context.Cause(lease.Context()), dibs.ErrClosed)
		f.want(lease.Release(bg), dibs.ErrLost)
		if !time.Now().Equal(validUntil) || link.renewals.Load()+link.releases.Load() > 0 {
			f.Fatalf("Close returned at %v, after %d renewals and %d releases", time.Now(), link.renewals.Load(), link.releases.Load())
		}
		_, err := c.Inspect(bg, "n")
		f.want(err, dibs.ErrClosed)
	})
}

func TestCloseLetsRunningWorkFinishAndRecord(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		other, _ := f.client()
		work := func(ctx context.Context) ([]byte, error) {
			<-ctx.Done()
			return []byte("done"), nil
		}
		done := start(func() error {
			_, err := c.Once(bg, "k", time.Hour, work)
			return err
		})
		f.want(c.Close(), nil)
		f.want(<-done, nil)
		if result, err := other.Once(bg, "k", time.Hour, work); !result.Replayed {
			f.Fatalf("got %+v, %v", result, err)
		}
	})
}

func TestShutdownLeavesRunningWorkItsLockAndItsStore(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		rival, _ := f.client(dibs.WithWait(0))
		lease := f.acquire(c, "n")
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		began := time.Now()
		f.want(c.Shutdown(ctx), context.DeadlineExceeded)
		f.want(context.Cause(lease.Context()), dibs.ErrClosed)
		f.want(rival.Do(bg, "n", nothing), dibs.ErrBusy)
		if took := time.Since(began); took != time.Second || link.closed.Load() {
			f.Fatalf("it took %v, and closed the store: %v", took, link.closed.Load())
		}

		f.release(lease)
		f.want(rival.Do(bg, "n", nothing), nil)
		synctest.Wait()
		if !link.closed.Load() {
			f.Fatal("the store stays open")
		}
		f.want(c.Shutdown(ctx), nil)
	})
}

func TestPingTellsWhetherTheStoreAnswers(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		f.want(c.Ping(bg), nil)
		link.down.Store(true)
		f.want(c.Ping(bg), dibs.ErrUnavailable, errDown)
		f.want(c.Close(), nil)
		f.want(c.Ping(bg), dibs.ErrClosed)
	})
}
