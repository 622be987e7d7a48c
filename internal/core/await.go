package core

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// cleanupTimeout is how long a caller is kept so that the claim it gave up is
// gone when it returns. The removal goes on without it. A brief call may have
// kept the caller too.
const cleanupTimeout = 100*time.Millisecond - driver.BriefTimeout

// awaitBriefly reports whether done was closed in time. It is for something that a caller does
// not depend on, so it waits for at most timeout, and for less once ctx has ended.
func awaitBriefly(ctx context.Context, timeout time.Duration, done <-chan struct{}) bool {
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout-line.Overtime, time.Until(deadline)) + line.Overtime
	}
	if timeout <= 0 {
		return background.Closed(done)
	}
	end := time.Now().Add(timeout)
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	for ended := ctx.Done(); ; ended = nil {
		select {
		case <-done:
			return true
		case <-timer.C:
			return false
		case <-ended:
			timer.Reset(min(time.Until(end), cleanupTimeout))
		}
	}
}
