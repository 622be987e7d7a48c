package pglock

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

func TestG11_WhatTheSynchronousStandbyLacksDoesNotCount(t *testing.T) {
	t.Parallel()
	primary := pgrig.Start(t)
	standby := primary.Standby(t, "fsync=off")
	primary.SQL(t, "ALTER SYSTEM SET synchronous_standby_names = 'standby'", "SELECT pg_reload_conf()")
	primary.Await(t, "SELECT sync_state FROM pg_stat_replication", "sync")

	url := "postgres://postgres@" + primary.Addr + "," + standby.Addr + "/postgres?recovery=1s"
	holder, runner := sqltest.OpenProbe(t, url+"&application_name=cut"), sqltest.OpenProbe(t, url+"&application_name=cut")
	held, running := holder.Claim("n", driver.Exclusive, true), runner.Claim("key", driver.Exclusive, true)
	waiter, granted := sqltest.Open(t, url), make(chan *dibs.Lease, 1)
	go func() {
		lease, _ := waiter.Acquire(t.Context(), "n")
		granted <- lease
	}()
	standby.Await(t, "SELECT pg_last_wal_replay_lsn() >= '"+primary.SQL(t, "SELECT pg_current_wal_flush_lsn()")+"'", "t")
	standby.Await(t, "SELECT count(*) FROM dibs_locks_claims", "1")
	// By its next heartbeat the waiter listens.
	standby.Await(t, "SELECT stamp > "+standby.SQL(t, "SELECT stamp FROM dibs_locks_claims")+" FROM dibs_locks_claims", "t")

	// Both commits hang until their waits are ended, and then show on the primary alone.
	standby.Kill()
	go func() { _, _ = holder.Release(t.Context(), held) }()
	go func() { _, _ = runner.Record(t.Context(), running, []byte{1}, time.Hour) }()
	rig.Eventually(t, "the primary has both", func() error {
		primary.SQL(t, "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE application_name = 'cut' AND wait_event = 'SyncRep'")
		if primary.SQL(t, "SELECT (SELECT count(*) FROM dibs_locks_claims), (SELECT count(*) FROM dibs_locks_records WHERE name = 'key')") != "0|1" {
			return errors.New("not yet")
		}
		return nil
	})
	if record, err := sqltest.OpenProbe(t, url).Recall(t.Context(), "key"); err == nil {
		t.Errorf("Recall gave %q from a commit that a failover would lose", record.Value)
	}
	if len(granted) > 0 {
		t.Fatal("the waiter took a grant that a failover would lose")
	}

	primary.Kill()
	standby.Restart()
	standby.SQL(t, "SELECT pg_promote()")
	rig.Eventually(t, "the release is repeated", func() error {
		_, err := holder.Release(t.Context(), held)
		return err
	})
	lease := <-granted
	defer lease.Release(context.Background())
	_, err := sqltest.Open(t, url).TryAcquire(t.Context(), "n")
	sqltest.WantError(t, err, dibs.ErrBusy, `"n"`)
	sqltest.Must(t, lease.Extend(t.Context()))
}

func TestG11_BehindPgpoolDecisionsRestOnThePrimary(t *testing.T) {
	t.Parallel()
	primary := pgrig.Start(t, "fsync=off")
	sqltest.Open(t, primary.URL())
	standby := primary.Standby(t, "fsync=off")
	standby.SQL(t, "SELECT pg_wal_replay_pause()")
	store := storeAt(t, primary.Splitter(t, standby), sqlstore.DefaultTable, onPool)
	sqltest.BehindSplitter(t, store)
	if seen := store.Rows(t, "SELECT name FROM $t_records WHERE name NOT LIKE '_recovery'"); len(seen) > 0 {
		t.Fatalf("a plain SELECT reached the primary, and found %q", seen)
	}
}
