package dibs_test

import (
	"context"
	"testing"
	"time"

	"github.com/dibs/dibs"
)

func TestOnce_ARecordIsTriedForAsLongAsTheLeaseAndTheCallLast(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, l := f.client()
		once := func(ctx context.Context, key string) error {
			_, err := c.Once(ctx, key, time.Hour, func(context.Context) ([]byte, error) { return []byte("charged"), nil })
			return err
		}
		l.recordsFail.Store(true)
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		began := time.Now()
		f.want(once(ctx, "hurried"), dibs.ErrUnavailable)
		if time.Since(began) < ttl {
			t.Fatalf("it gave up after %v", time.Since(began))
		}
		time.AfterFunc(4*ttl, func() { l.recordsFail.Store(false) })
		f.want(once(bg, "waiting"), nil)
	})
}

func TestForget_ALostReplyNeverCostsALaterRecord(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		operator, l := f.client()
		once := func() bool {
			result, err := c.Once(bg, "k", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
			f.want(err, nil)
			return !result.Replayed
		}
		once()
		l.delay(0, 100*time.Millisecond)
		l.repliesToLose.Store(1)
		forgotten := start(func() error {
			_, err := operator.Forget(bg, "k")
			return err
		})
		ranAgain := once()
		f.want(<-forgotten, dibs.ErrUnavailable)
		if !ranAgain || once() {
			t.Fatal("the key should run exactly once more")
		}
	})
}
