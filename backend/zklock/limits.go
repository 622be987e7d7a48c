package zklock

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/dibs/dibs/internal/driver"
)

// A server answers a session's requests in order, and a session has only one
// connection. So a renewal cannot go round other calls, and G10 rests on these
// bounds on what may be ahead of it.
const (
	maxCalls = 128 // of each kind

	// A result above smallRecord counts toward maxRecordBytes.
	smallRecord    = 2 << 10
	maxRecordBytes = driver.MaxRecord * 3 / 2
)

// limits are one session's. Each kind of call has its own, so that a flood of one kind
// does not stop the others. Renewals and removals have none.
type limits struct{ acquires, records, queries, recordBytes *semaphore.Weighted }

func newLimits() limits {
	return limits{
		acquires:    semaphore.NewWeighted(maxCalls),
		records:     semaphore.NewWeighted(maxCalls),
		queries:     semaphore.NewWeighted(maxCalls),
		recordBytes: semaphore.NewWeighted(maxRecordBytes),
	}
}

// withRecordBytes runs a request that sends or fetches a record of this size, once the limit allows.
func (l limits) withRecordBytes(ctx context.Context, size int, request func() error) error {
	if size > smallRecord {
		weight := int64(min(size, maxRecordBytes))
		if l.recordBytes.Acquire(ctx, weight) != nil {
			return context.Cause(ctx)
		}
		defer l.recordBytes.Release(weight)
	}
	return request()
}
