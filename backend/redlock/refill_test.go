package redlock_test

import (
	"testing"

	"github.com/dibs/dibs"
)

// Another library does not wait for the refill, so its key can be there first.
func TestG1_AForeignKeyDoesNotKeepALeaseFromARefilledNode(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.must(s.found().Close())
	s.acquire(s.client(0, 1), "n", dibs.WithTTL(day))
	flush := s.admins[1].TxPipeline()
	flush.FlushAll(ctx)
	flush.Set(ctx, "lock:n", "another library's", day)
	_, err := flush.Exec(ctx)
	s.must(err)

	s.must(s.client().Close()) // which waits for its refill to end, either way
	if value := s.admins[1].Get(ctx, "lock:n").Val(); value != "another library's" {
		t.Fatalf("the foreign key holds %q", value)
	}
	s.must(s.admins[1].Del(ctx, "lock:n").Err())
	s.found()
	s.wantErr(s.try(s.client(1, 2), "n"), dibs.ErrBusy)
}
