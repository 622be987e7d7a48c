package core

import (
	"context"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// cleanupTimeout is how long a caller is kept so that the claim it gave up is
// gone when it returns. The removal goes on without it. A brief call may have
// kept the caller too.
const cleanupTimeout = 100*time.Millisecond - driver.BriefTimeout

// awaitBriefly reports whether all of done were closed in time. It is for something that a caller does
// not depend on, so it waits for at most timeout, and for less once ctx has ended.
func awaitBriefly(ctx context.Context, timeout time.Duration, done ...<-chan struct{}) bool {
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout-line.Overtime, time.Until(deadline)) + line.Overtime
	}
	if timeout <= 0 {
		return !slices.ContainsFunc(done, func(c <-chan struct{}) bool { return !background.Closed(c) })
	}
	end := time.Now().Add(timeout)
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	for ended := ctx.Done(); len(done) > 0; {
		select {
		case <-done[0]:
			done = done[1:]
		case <-timer.C:
			return false
		case <-ended:
			ended = nil
			timer.Reset(min(time.Until(end), cleanupTimeout))
		}
	}
	return true
}
