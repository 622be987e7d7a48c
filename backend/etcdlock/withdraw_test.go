package etcdlock_test

import (
	"context"
	"errors"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/etcdlock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

// scripted calls before ahead of each transaction, and fails that one if it says so.
type scripted struct {
	clientv3.KV
	before func() error
}

func (s scripted) Txn(ctx context.Context) clientv3.Txn {
	if err := s.before(); err != nil {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		ctx = ended
	}
	return s.KV.Txn(ctx)
}

func TestG1_AnAttemptWhoseDeletionMayStillArriveIsNotGrantedOnAReplay(t *testing.T) {
	server, raw := setUp(t)
	acquire(t, open(t, server.URL()), "n", dibs.WithShared())
	own, txns := dial(t, direct, server.Addr), 0
	own.KV = scripted{own.KV, func() error {
		txns++
		switch txns {
		case 2: // it joins the queue
			must(t, errOf(raw.Put(t.Context(), under+"n/rival", "")))
		case 3: // and takes that back
			must(t, errOf(raw.Delete(t.Context(), under+"n/rival")))
			return errors.New("held up")
		}
		return nil
	}}
	d, err := driver.Attach(etcdlock.New(own, etcdlock.WithPrefix(etcdrig.Prefix)), signals(nil))
	must(t, err)
	defer d.Close()
	req := request("n")
	req.Mode, req.Wait = driver.Shared, false
	if _, err := d.Acquire(t.Context(), req); err == nil {
		t.Fatal("the deletion was answered")
	}
	if reply, err := d.Acquire(t.Context(), req); reply.Granted || err != nil {
		t.Fatalf("the replay gave %+v, %v", reply, err)
	}
}
