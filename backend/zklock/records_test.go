package zklock_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/zklock"
	"github.com/dibs/dibs/backend/zklock/internal/zknode"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

func wantOnce(t *testing.T, c *dibs.Client, key string, keep time.Duration, offer, want string) {
	t.Helper()
	result, err := c.Once(t.Context(), key, keep, func(context.Context) ([]byte, error) { return []byte(offer), nil })
	must(t, err)
	if string(result.Value) != want {
		t.Fatalf("Once gave %q, want %q", result.Value, want)
	}
}

func recordPath(root, key string) (bucket, node string) {
	bucket, node = zknode.RecordNode(driver.OnceName(key))
	bucket = root + "/" + zknode.Records + "/" + bucket
	return bucket, bucket + "/" + node
}

func TestARecordWhoseReplyIsLostCountsAsWritten(t *testing.T) {
	addr, root := setUp(t)
	proxy := rig.NewProxy(t, addr)
	bucket, _ := recordPath(root, "k")
	dialRaw(t, addr).put(bucket, nil, 0)
	lost := proxy.LoseReply("the value")
	wantOnce(t, client(t, proxy.Addr, root), "k", time.Hour, "the value", "the value")
	receive(t, lost)
	wantOnce(t, client(t, addr, root), "k", time.Hour, "another", "the value")
}

func TestG9_AnyClientSweepsTheRecordsOfOneThatHasGone(t *testing.T) {
	addr, root := setUp(t)
	gone, observer := client(t, addr, root), dialRaw(t, addr)
	for i := range 20 {
		wantOnce(t, gone, strconv.Itoa(i), 2*time.Second, "v", "v")
	}
	wantOnce(t, gone, "kept", time.Hour, "v", "v")
	must(t, gone.Close())
	time.Sleep(3 * time.Second) // on a slow machine a second sweep would be long in coming
	c := client(t, addr, root)
	wantOnce(t, c, "kept", time.Hour, "w", "v")
	bucket, _ := recordPath(root, "kept")
	until(t, "one record is left", func() bool {
		return len(observer.children(root+"/"+zknode.Records)) == 1 && len(observer.children(bucket)) == 2
	})
	wantOnce(t, c, "kept", time.Hour, "w", "v")
}

func TestTheMarkerOfARecordDeletedByHandDoesNotExpireItsSuccessor(t *testing.T) {
	addr, root := setUp(t)
	c, operator := client(t, addr, root), dialRaw(t, addr)
	_, node := recordPath(root, "k")
	wantOnce(t, c, "k", 3*time.Second, "old", "old")
	must(t, operator.Delete(node, -1))
	wantOnce(t, c, "k", time.Hour, "new", "new")
	wantOnce(t, c, "later", 3*time.Second, "v", "v")
	later, _ := recordPath(root, "later")
	until(t, "a later record has been swept", func() bool { return len(operator.children(later)) == 0 })
	must(t, c.Close())
	wantOnce(t, client(t, addr, root), "k", time.Hour, "third", "new")
}

func TestAForgetWhoseReplyIsLostSparesALaterRecord(t *testing.T) {
	addr, root := setUp(t)
	direct := client(t, addr, root)
	for _, runsAgain := range []bool{false, true} {
		key := strconv.FormatBool(runsAgain)
		wantOnce(t, direct, key, time.Hour, "first", "first")
		bucket, node := recordPath(root, key)
		proxy, redial := rig.NewProxy(t, addr), make(chan struct{})
		var dials atomic.Int32
		store := attach(t, zklock.New([]string{addr}, root, via(func(string) string {
			if dials.Add(1) > 1 {
				<-redial
			}
			return proxy.Addr
		})))
		// Only the deletion has the record's path right before a version of -1.
		lost := proxy.LoseReply(node[len(bucket):] + "\xff\xff\xff\xff")
		reportsFalse := make(chan bool, 1)
		go func() {
			found, err := store.Forget(t.Context(), driver.OnceName(key))
			reportsFalse <- !found && err == nil
		}()
		receive(t, lost)
		if runsAgain {
			wantOnce(t, direct, key, time.Hour, "second", "second")
		}
		close(redial)
		if receive(t, reportsFalse) {
			t.Error("Forget removed the record, and reports false")
		}
		if runsAgain {
			wantOnce(t, direct, key, time.Hour, "third", "second")
		}
	}
}

func TestABreakWhoseReplyIsLostReportsTrue(t *testing.T) {
	addr, root := setUp(t)
	holder, req := attach(t, zklock.New([]string{addr}, root)), request("n", driver.Exclusive, 0)
	holder.ask(req, true)
	proxy := rig.NewProxy(t, addr)
	lost := proxy.LoseReply(req.ID)
	if broken, err := attach(t, zklock.New([]string{proxy.Addr}, root)).Break(t.Context(), "n", req.ID); !broken && err == nil {
		t.Error("Break removed the holder, and reports false")
	}
	receive(t, lost)
}
