package supervise

import (
	"context"
	"errors"
	"slices"
	"time"
)

// All returns one lease for several, which ends with the first of them.
func All(leases []Lease) Lease {
	if len(leases) == 1 {
		return leases[0]
	}
	all := allLeases{leases: leases}
	all.ctx, all.end = context.WithCancelCause(context.Background())
	for _, lease := range leases {
		context.AfterFunc(lease.Context(), func() { all.end(context.Cause(lease.Context())) })
	}
	return all
}

type allLeases struct {
	leases []Lease
	ctx    context.Context
	end    context.CancelCauseFunc
}

// Context does not wait for AfterFunc, which runs a moment after a lease has ended.
func (a allLeases) Context() context.Context {
	if i := slices.IndexFunc(a.leases, func(l Lease) bool { return l.Context().Err() != nil }); i >= 0 {
		return a.leases[i].Context()
	}
	return a.ctx
}

func (a allLeases) ValidUntil() time.Time {
	ends := make([]time.Time, len(a.leases))
	for i, lease := range a.leases {
		ends[i] = lease.ValidUntil()
	}
	return slices.MinFunc(ends, time.Time.Compare)
}

func (a allLeases) Extend(ctx context.Context) (err error) {
	for _, lease := range a.leases {
		err = errors.Join(err, lease.Extend(ctx))
	}
	return err
}
