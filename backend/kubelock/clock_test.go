package kubelock_test

import (
	"context"
	"net/http"
	"time"

	"k8s.io/client-go/rest"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
)

// offBy returns a config for an address whose clock is wrong.
func (s space) offBy(offset time.Duration) *rest.Config {
	return s.through(func(req *http.Request, send roundTrip) (*http.Response, error) {
		response, err := send(req)
		if err != nil {
			return nil, err
		}
		date, err := http.ParseTime(response.Header.Get("Date"))
		response.Header.Set("Date", date.Add(offset).Format(http.TimeFormat))
		return response, err
	})
}

var clockTests = map[string]func(space){
	"G1_OneWrongClockGrantsNothingEarly": func(s space) {
		for name, offsets := range map[string][2]time.Duration{"ahead": {0, time.Hour}, "behind": {-time.Hour, 0}} {
			first, second := s.clientOn(s.offBy(offsets[0])), s.clientOn(s.offBy(offsets[1]))
			holder := s.acquire(first, name, dibs.WithTTL(10*time.Minute))
			s.wantErr(errOf(second.Acquire(s.Context(), name, dibs.WithWait(time.Second))), dibs.ErrBusy, "")
			record, _, err := s.leaseLock(name, "").Get(s.Context())
			s.must(err)
			if record.LeaseDurationSeconds < int(time.Until(holder.ValidUntil()).Seconds()) {
				s.Errorf("client-go would wait for only %d s", record.LeaseDurationSeconds)
			}
			s.must(holder.Extend(s.Context()))

			runs := 0
			for _, locks := range []*dibs.Client{first, second} {
				_, err := locks.Once(s.Context(), name, 10*time.Minute, func(context.Context) ([]byte, error) { runs++; return nil, nil })
				s.must(err)
			}
			if runs != 1 {
				s.Errorf("with a clock that is %s, Once ran %d times", name, runs)
			}
		}
		s.wantFindingOn(s.offBy(20*time.Second), driver.Warning, "a second wrong clock")
	},

	"G2_AWrongClockThatAllShareDelaysNothing": func(s space) {
		crashed := s.acquire(s.clientOn(s.offBy(time.Hour)), "n", dibs.WithTTL(3*time.Second), dibs.WithoutRenewal())
		s.await("the lease ends", crashed.Context().Done())
		s.eventuallyFree(s.clientOn(s.offBy(time.Hour)), "n")
	},
}
