package etcdlock

import (
	"context"
	"net/http"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	// A member's clock is read again after clockValidity, or after clockRetry while none has answered.
	clockValidity, clockRetry = 10 * time.Minute, 10 * time.Second

	// firstClockWait leaves most of a call's time to its own request.
	firstClockWait = time.Second
)

// serverClock is what is known of a member's time. The store's mutex guards it.
type serverClock struct {
	date            time.Time // from the header of that name, so it is rounded down to seconds
	asked, answered time.Time

	lastTry  time.Time
	firstTry chan struct{} // closed when the first reading has ended
}

// serverTime returns the bounds of a member's time. Only the first reading is waited for.
func (s *store) serverTime(ctx context.Context) (earliest, latest time.Time, known bool) {
	ctx, cancel := context.WithTimeout(ctx, firstClockWait)
	defer cancel()
	select {
	case <-s.readClock():
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &s.clock
	if c.date.IsZero() {
		return earliest, latest, false
	}
	return c.date.Add(time.Since(c.answered)), c.date.Add(time.Second + time.Since(c.asked)), true
}

// readClock starts a reading if one is due. The channel is closed once the first has ended.
func (s *store) readClock() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &s.clock
	if age(c.lastTry) < clockRetry || age(c.asked) < clockValidity {
		return c.firstTry
	}
	done := make(chan struct{})
	if c.firstTry == nil {
		c.firstTry = done
	}
	c.lastTry = time.Now()
	s.background.Go(func() {
		defer close(done)
		s.askForDate()
	})
	return c.firstTry
}

// askForDate takes the first answer of any member.
func (s *store) askForDate() {
	ctx, cancel := context.WithTimeout(s.open, driver.CallTimeout)
	defer cancel()
	endpoints, asked := s.client.Endpoints(), time.Now()
	background.Each(len(endpoints), len(endpoints), func(i int) {
		_, header, _ := s.httpClient.get(ctx, endpoints[i], "/version")
		date, err := http.ParseTime(header.Get("Date"))
		s.mu.Lock()
		defer s.mu.Unlock()
		if err == nil && ctx.Err() == nil {
			s.clock.date, s.clock.asked, s.clock.answered = date, asked, time.Now()
			cancel()
		}
	})
}
