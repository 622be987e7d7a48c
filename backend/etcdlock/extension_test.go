package etcdlock_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/dibs/dibs/backend/etcdlock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

// afterEachCall returns a driver whose replies pass through see.
func afterEachCall(t *testing.T, server *etcdrig.Server, see func(reply any)) driver.Driver {
	intercept := func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, send grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		defer see(reply)
		return send(ctx, method, req, reply, conn, opts...)
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{server.Addr}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(intercept)},
	})
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	d, err := driver.Attach(etcdlock.New(client, etcdlock.WithPrefix(etcdrig.Prefix)), driver.NopListener(driver.NewClientID()))
	must(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

// A real cluster gives these answers only if a request meets the replaced leader in the right moment.
func TestG1_AnExtensionDoesNotTrustAReplacedLeader(t *testing.T) {
	t.Parallel()
	server := etcdrig.Start(t)
	other, _ := openDriver(t, server.URL())
	for name, test := range map[string]struct {
		answer           func(*etcdserverpb.LeaseTimeToLiveResponse)
		passes, extendBy time.Duration
		kept, want       time.Duration
	}{
		"never heard of it": {
			answer: func(r *etcdserverpb.LeaseTimeToLiveResponse) { r.TTL, r.GrantedTTL = -1, 0 },
			kept:   month, extendBy: time.Minute, want: month - time.Minute,
		},
		"for ever": {
			answer: func(r *etcdserverpb.LeaseTimeToLiveResponse) { r.TTL = clientv3.MaxLeaseTTL + 1 },
			kept:   time.Minute, passes: 3 * time.Second, extendBy: time.Minute, want: time.Minute - time.Second,
		},
	} {
		var answered atomic.Bool
		d := afterEachCall(t, server, func(reply any) {
			if r, ok := reply.(*etcdserverpb.LeaseTimeToLiveResponse); ok && !answered.Swap(true) {
				test.answer(r)
			}
		})
		ticket := successor(hold(t, other, name, time.Minute), "0", test.kept)
		transfer(t, other, ticket)
		time.Sleep(test.passes)
		began := time.Now()
		ticket.From, ticket.TTL = ticket.ID, test.extendBy
		transfer(t, d, ticket)
		status, err := other.Inspect(t.Context(), name)
		if must(t, err); status.Holders[0].Remaining+time.Since(began) < test.want {
			t.Errorf("after %q the ticket has %v left", name, status.Holders[0].Remaining)
		}
	}
}
