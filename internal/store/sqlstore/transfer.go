package sqlstore

import (
	"context"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

// Transfer implements driver.Driver.
func (s *Store) Transfer(ctx context.Context, t driver.Transfer) (driver.Reply, error) {
	r := &request{Request: t.Request, ctx: ctx, from: t.From}
	r.decide = func(state *lockstate.State, change *lockstate.Change) { r.reply = state.Transfer(change, t) }
	s.submit(s.records, r)
	if r.err != nil {
		return driver.Reply{}, acquireError(r)
	}
	if r.reply.Granted && t.TakeOver {
		s.signalLocks.want(t.ID, signalDelay, t.TTL)
	}
	if r.reply.Granted {
		s.signalLocks.drop(t.From, nil)
		s.awaitReplicas()
	}
	return r.reply, nil
}
