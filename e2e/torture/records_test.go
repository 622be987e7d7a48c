//go:build unix

package torture

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/e2e/internal/history"
	"github.com/dibs/dibs/internal/driver"
)

// scheduled is the key of oncePer.
const scheduled = "tick"

// once takes its keys from the shared clock, so that workers meet on the newest
// and come back to older ones.
func (w *worker) once(ctx context.Context) error {
	const keyEvery = 200 * time.Millisecond
	at := history.Now()
	if w.oneIn(2) {
		at = at.Add(-w.upTo(keep / 2))
	}
	key := "job:" + strconv.FormatInt(int64(at)/int64(keyEvery), 10)
	call := w.record.Once(key)
	result, err := w.locks.Once(ctx, key, keep, func(ctx context.Context) ([]byte, error) {
		defer w.acquired(dibs.FromContext(ctx, driver.OnceName(key)), want{mode: dibs.Exclusive}).Releasing()
		time.Sleep(w.upTo(keyEvery / 4))
		if w.oneIn(10) {
			return nil, errOnPurpose
		}
		value := fmt.Sprintf("%s-%x", w.Name, w.Uint32())
		call.Ran(value)
		return []byte(value), nil
	}, dibs.WithTTL(w.ttl))
	if err == nil {
		call.Answered(result)
	}
	return err
}

// oncePer is recorded as a Once for each period, which can have one success.
func (w *worker) oncePer(ctx context.Context) error {
	var call history.OnceCall
	value := fmt.Sprintf("%s-%x", w.Name, w.Uint32())
	ran, err := w.locks.OncePer(ctx, scheduled, time.Second, func(ctx context.Context, start time.Time) error {
		defer w.acquired(dibs.FromContext(ctx, driver.OnceName(scheduled)), want{mode: dibs.Exclusive}).Releasing()
		call = w.record.Once(scheduled + start.Format(time.TimeOnly))
		time.Sleep(w.upTo(ttl / 10))
		if w.oneIn(4) {
			return errOnPurpose
		}
		call.Ran(value)
		return nil
	}, dibs.WithTTL(w.ttl))
	if ran && err == nil {
		call.Answered(dibs.Result{Value: []byte(value)})
		w.record.Note("period")
	}
	sleep(ctx, w.upTo(ttl/5))
	return err
}
