package driver

import (
	"fmt"
	"time"
)

const tolerableOffset = time.Second

// CheckClock compares this host's clock with the store's, which read gives.
func CheckClock(read func() (time.Time, error)) Finding {
	sent := time.Now()
	there, err := read()
	if err != nil {
		return CannotRead("the store's clock", err).Named("clock")
	}
	halfTrip := time.Since(sent) / 2
	offset := there.Sub(sent.Add(halfTrip)).Abs()
	detail := fmt.Sprintf("the store's clock is %v from this host's", offset.Round(time.Millisecond))
	if offset <= tolerableOffset+halfTrip {
		return Passf("%s", detail).Named("clock")
	}
	return Warn(detail+"; an offset is harmless, but stepping the store's clock to correct it can expire leases early",
		"run a time daemon that slews, such as chrony, on both hosts").Named("clock")
}
