package etcdlock_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/dibs/dibs/backend/etcdlock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

// unshared is longer than calls share a lease or a keep-alive.
const unshared = 1100 * time.Millisecond

func hold(t *testing.T, d driver.Driver, name string, ttl time.Duration) driver.Request {
	t.Helper()
	req := request(name)
	req.TTL = ttl
	if reply, err := d.Acquire(t.Context(), req); !reply.Granted || err != nil {
		t.Fatalf("got %+v, %v", reply, err)
	}
	return req
}

// keyOf returns nil if the claim is gone.
func keyOf(t *testing.T, raw *clientv3.Client, req driver.Request) *mvccpb.KeyValue {
	t.Helper()
	got, err := raw.Get(t.Context(), under+req.Name+"/dibs1-x-"+req.ID)
	must(t, err)
	if len(got.Kvs) == 0 {
		return nil
	}
	return got.Kvs[0]
}

func TestHoldingAndWaitingAddNoHistory(t *testing.T) {
	t.Parallel()
	server := etcdrig.Start(t)
	d, _ := openDriver(t, leastPrivileged(server))
	var holders []driver.Request
	for i := range 70 {
		holders = append(holders, hold(t, d, strconv.Itoa(i), time.Minute))
	}
	waiter := request("0")
	wantWaiting(t, d, waiter)
	began := time.Now()
	rig.Eventually(t, "a round of renewals writes nothing", func() error {
		before := metric(t, server, "etcd_debugging_mvcc_current_revision")
		time.Sleep(unshared)
		wantRenewed(t, d, holders...)
		wantWaiting(t, d, waiter)
		if metric(t, server, "etcd_debugging_mvcc_current_revision") != before || time.Since(began) < 3*time.Second {
			return errors.New("it wrote")
		}
		return nil
	})
	status, err := d.Inspect(t.Context(), "0")
	must(t, err)
	if status.Holders[0].Age < 3*time.Second || status.Waiters[0].Age < 3*time.Second {
		t.Errorf("after 3 s the status is %+v", status)
	}
}

func TestG2_AClaimThatIsRenewedNoMoreExpiresThoughItsLeaseIsKeptAlive(t *testing.T) {
	server, raw := setUp(t)
	d, _ := openDriver(t, server.URL())
	renewed, left := hold(t, d, "renewed", 4*time.Second), hold(t, d, "left", 4*time.Second)
	began := time.Now()
	wantRenewed(t, d, renewed, left)
	rig.Eventually(t, "the claim has expired", func() error {
		wantRenewed(t, d, renewed)
		if keyOf(t, raw, left) != nil {
			return errors.New("its key is there")
		}
		return nil
	})
	if time.Since(began) < left.TTL {
		t.Fatalf("it expired after %v", time.Since(began))
	}
}

func TestAClientWithoutAConnectionKeepsLeasesAliveToo(t *testing.T) {
	_, raw := setUp(t)
	embedded := clientv3.NewCtxClient(t.Context()) // as an embedded server makes it
	embedded.KV, embedded.Lease, embedded.Watcher = raw.KV, raw.Lease, raw.Watcher
	d, err := driver.Attach(etcdlock.New(embedded, etcdlock.WithPrefix(etcdrig.Prefix)), signals(nil))
	must(t, err)
	defer d.Close()
	awaitKeepAlive(t, d, raw, hold(t, d, "n", time.Hour))
}

// awaitKeepAlive renews a claim until that leaves its key alone.
func awaitKeepAlive(t *testing.T, d driver.Driver, raw *clientv3.Client, req driver.Request) {
	t.Helper()
	rig.Eventually(t, "a renewal writes nothing", func() error {
		before := keyOf(t, raw, req).ModRevision
		time.Sleep(unshared)
		wantRenewed(t, d, req)
		if keyOf(t, raw, req).ModRevision != before {
			return errors.New("it wrote")
		}
		return nil
	})
}

// A leader that was deposed may have confirmed the keep-alive, or may yet revoke the lease.
func TestG1_NoLeaseIsKeptAliveAcrossAnElection(t *testing.T) {
	server, raw := setUp(t)
	d, _ := openDriver(t, server.URL())
	req := hold(t, d, "n", time.Hour)
	time.Sleep(unshared)
	wantRenewed(t, d, req)
	before := keyOf(t, raw, req).Lease
	server.Restart()
	time.Sleep(unshared)
	rig.Eventually(t, "the claim is renewed", func() error { return d.Renew(t.Context(), []driver.Request{req})[0].Err })
	if keyOf(t, raw, req).Lease == before {
		t.Fatal("the key has the lease that the last leader granted")
	}
}

// unreliable is a client's connection, on which a test can make requests fail or arrive late.
type unreliable struct {
	noKeepAlives, delaysPuts, delaysDeletions atomic.Bool
	delayed                                   chan func() error // each sends a transaction that was reported as failed
}

func openUnreliable(t *testing.T, server *etcdrig.Server) (driver.Driver, *unreliable) {
	u := &unreliable{delayed: make(chan func() error, 100)}
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{server.Addr}, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(u.unary), grpc.WithChainStreamInterceptor(u.stream)},
	})
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	d, err := driver.Attach(etcdlock.New(client, etcdlock.WithPrefix(etcdrig.Prefix)), make(signals, 16))
	must(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d, u
}

func (u *unreliable) unary(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, send grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	txn, isTxn := req.(*etcdserverpb.TxnRequest)
	if !isTxn || !u.delays(txn) {
		return send(ctx, method, req, reply, conn, opts...)
	}
	u.delayed <- func() error { return send(context.Background(), method, req, new(etcdserverpb.TxnResponse), conn) }
	return errors.New("held up")
}

func (u *unreliable) delays(txn *etcdserverpb.TxnRequest) bool {
	return slices.ContainsFunc(txn.GetSuccess(), func(op *etcdserverpb.RequestOp) bool {
		return op.GetRequestPut() != nil && u.delaysPuts.Load() || op.GetRequestDeleteRange() != nil && u.delaysDeletions.Load() || u.delays(op.GetRequestTxn())
	})
}

func (u *unreliable) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, opts...)
	return unreliableStream{stream, u}, err
}

type unreliableStream struct {
	grpc.ClientStream
	link *unreliable
}

func (s unreliableStream) SendMsg(m any) error {
	if _, isKeepAlive := m.(*etcdserverpb.LeaseKeepAliveRequest); isKeepAlive && s.link.noKeepAlives.Load() {
		return nil
	}
	return s.ClientStream.SendMsg(m)
}

func TestG10_ARenewalDoesWithoutAKeepAliveThatGoesUnanswered(t *testing.T) {
	server, raw := setUp(t)
	d, link := openUnreliable(t, server)
	link.noKeepAlives.Store(true)
	req := hold(t, d, "n", time.Hour)
	for range 2 {
		before := keyOf(t, raw, req).Lease
		time.Sleep(unshared)
		wantRenewed(t, d, req)
		if keyOf(t, raw, req).Lease == before {
			t.Fatal("nothing has lengthened the claim")
		}
	}
}

func TestG1_AMoveThatArrivesLateDoesNotUndoAKeepAlive(t *testing.T) {
	server, raw := setUp(t)
	d, link := openUnreliable(t, server)
	req := hold(t, d, "n", time.Hour)
	time.Sleep(unshared)
	wantRenewed(t, d, req)

	time.Sleep(unshared)
	link.noKeepAlives.Store(true)
	link.delaysPuts.Store(true)
	if renewal := d.Renew(t.Context(), []driver.Request{req})[0]; renewal.Err == nil {
		t.Fatalf("the renewal gives %+v", renewal)
	}
	link.noKeepAlives.Store(false)
	link.delaysPuts.Store(false)

	time.Sleep(unshared)
	wantRenewed(t, d, req)
	promised := keyOf(t, raw, req).Lease
	must(t, receive(t, link.delayed)())
	if keyOf(t, raw, req).Lease != promised {
		t.Fatal("the key is back on a lease that ends sooner")
	}
}

func TestG1_AWaiterWhoseDeletionMayStillArriveIsNotGrantedWithThatKey(t *testing.T) {
	server, raw := setUp(t, "--election-timeout=4000") // so that its lease outlasts its place
	d, link := openUnreliable(t, server)
	holder, waiter := acquire(t, open(t, server.URL()), "n"), request("n")
	waiter.TTL = time.Second
	link.delaysDeletions.Store(true)
	wantWaiting(t, d, waiter)
	wantWaiting(t, d, waiter)
	deletion := receive(t, link.delayed)
	link.delaysDeletions.Store(false)

	must(t, holder.Release(t.Context()))
	if reply, err := d.Acquire(t.Context(), waiter); !reply.Granted || err != nil {
		t.Fatalf("got %+v, %v", reply, err)
	}
	must(t, deletion())
	if keyOf(t, raw, waiter) == nil {
		t.Fatal("the holder's key was deleted")
	}
}
