package redlock

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Ping bypasses the lanes, whose first call to a new node would store its standing.
func (s *store) Ping(ctx context.Context) error {
	p := s.newPoll(time.Now().Add(driver.CallTimeout), anyEpoch)
	p.fanOut(func(ctx context.Context, n *node) answer {
		if last := n.standing.Load(); last != nil && !last.voting && s.refillFailure.Load() != nil {
			return answer{err: errForgetful}
		}
		return answer{err: n.Ping(ctx)}
	})
	if !p.wait(ctx, 0, (*poll).quorate).quorate() {
		return p.outage(ctx)
	}
	return s.refusal()
}
