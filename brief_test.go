package dibs_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
)

// briefLink gives up on a request as a socket does: it may still arrive.
type briefLink struct {
	*link
	briefs atomic.Int64
}

func (l *briefLink) Capabilities() driver.Capabilities { return driver.Capabilities{Brief: true} }

func (l *briefLink) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	if !req.Brief {
		return l.link.Acquire(ctx, req)
	}
	l.briefs.Add(1)
	replies := make(chan driver.Reply, 1)
	go func() {
		if reply, err := l.link.Acquire(bg, req); err == nil {
			replies <- reply
		}
	}()
	select {
	case reply := <-replies:
		return reply, nil
	case <-time.After(driver.BriefTimeout):
		return driver.Reply{}, errDown
	}
}

// briefClient has made one call, by which it knows how far away the store is.
func (f fixture) briefClient(roundTrip time.Duration) (*dibs.Client, *briefLink) {
	l := &briefLink{link: &link{}}
	c := dibs.New(driver.NewBackend(func(listener driver.Listener) (_ driver.Driver, err error) {
		l.Driver, err = driver.Attach(f.backend, listener)
		return l, err
	}))
	f.Cleanup(func() { f.want(c.Close(), nil) })
	l.delay(roundTrip, 0)
	f.want(c.Do(f.Context(), "first", nothing), nil)
	return c, l
}

func TestAFirstCallIsBriefOnlyOnANearStoreAndWithTimeToSpare(t *testing.T) {
	for _, test := range []struct {
		roundTrip, timeout time.Duration
		want               int64
	}{{100 * time.Microsecond, time.Second, 1}, {5 * time.Millisecond, time.Second, 0}, {100 * time.Microsecond, 10 * time.Millisecond, 0}} {
		inBubble(t, func(f fixture) {
			c, l := f.briefClient(test.roundTrip)
			ctx, cancel := context.WithTimeout(bg, test.timeout)
			defer cancel()
			f.want(c.Do(ctx, "n", nothing), nil)
			if l.briefs.Load() != test.want {
				f.Errorf("%+v: %d calls were brief", test, l.briefs.Load())
			}
		})
	}
}

func TestG9_ABriefCallThatIsCutShortIsRepeatedAndItsRequestKeptOut(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, l := f.briefClient(0)
		l.delay(time.Second, 0)
		time.AfterFunc(time.Millisecond, func() { l.delay(0, 0) })
		f.want(c.Do(f.Context(), "n", nothing, dibs.WithWait(0)), nil)
		time.Sleep(2 * time.Second)
		f.want(c.Do(f.Context(), "n", nothing, dibs.WithWait(0)), nil)
		if l.briefs.Load() != 1 || l.tombstones.Load() != 1 {
			f.Errorf("%d brief calls left %d tombstones", l.briefs.Load(), l.tombstones.Load())
		}
	})
}

func TestACancelledBriefCallReturnsInTime(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, l := f.briefClient(0)
		l.silent.Store(true)
		ctx, cancel := context.WithCancel(bg)
		time.AfterFunc(time.Microsecond, cancel)
		began := time.Now()
		f.want(c.Do(ctx, "n", nothing), context.Canceled)
		if took := time.Since(began); l.briefs.Load() != 1 || took > 100*time.Millisecond {
			f.Errorf("after %d brief calls it returned in %v", l.briefs.Load(), took)
		}
		l.silent.Store(false)
		time.Sleep(2 * driver.CallTimeout)
	})
}
