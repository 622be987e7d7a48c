package etcdlock

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
	"github.com/dibs/dibs/internal/store/batch"
)

var errClosed = errors.New("the etcd backend is closed")

// store is the driver.Driver.
type store struct {
	driver.NoRecovery

	client     *clientv3.Client
	links      *links // nil unless the client is its own
	keys       layout
	listener   driver.Listener
	batcher    *batch.Batcher[*txn]
	httpClient httpClient
	clock      serverClock

	term       atomic.Uint64 // Raft's, as last seen
	leases     *leases       // these are never kept alive
	keptLeases *leases       // these are, so only the keys in kept may be put on them
	keepAlives keepAlives

	open       context.Context // ends when Close begins
	background *background.Group

	mu      sync.Mutex
	claims  map[string]claimState // by ID
	sweepAt int                   // the size at which claims is next swept
	watches map[string]*watch     // by name
	kept    keptClaims
}

// claimState is what this client last learnt of a claim of its own. It mostly saves
// reads: a holder stays one for as long as it owns its key.
type claimState struct {
	created      int64 // the revision that made its key
	holds        bool
	withdrawn    bool
	since, until instant
	slotOn       *etcdLease   // the lease whose slot its release frees
	inherited    *inheritance // nil unless a transfer gave it its key
}

// newStore returns a store on client. secure is the client's TLS settings, if they are known.
func newStore(client *clientv3.Client, secure *tls.Config, keys layout, listener driver.Listener) *store {
	s := &store{
		client: client, keys: keys, listener: listener, httpClient: newHTTPClient(secure),
		keepAlives: keepAlives{queue: make(chan *keepAlive, maxQueuedKeepAlives)},
		kept:       keptClaims{byID: map[string]*keptClaim{}},
		claims:     map[string]claimState{}, watches: map[string]*watch{},
	}
	s.leases, s.keptLeases = newLeases(client, &s.term), newLeases(client, &s.term)
	s.background, s.open = background.NewGroup()
	s.batcher = batch.New(lanes, maxBatch, s.send)
	return s
}

func (s *store) Capabilities() driver.Capabilities { return driver.Capabilities{Tickets: true} }

func (s *store) stateOf(id string) claimState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.claims[id]
}

// setState stores a claim's state, and now and then drops those of claims that were left to
// expire. It needs the mutex.
func (s *store) setState(id string, st claimState) {
	if len(s.claims) >= s.sweepAt {
		longAgo := instantOf(time.Now()).add(-time.Minute)
		maps.DeleteFunc(s.claims, func(_ string, st claimState) bool { return st.until < longAgo })
		s.sweepAt = 2*len(s.claims) + 1024
	}
	s.claims[id] = st
}

// call runs work under CallTimeout, and explains its failure.
func call[T any](ctx context.Context, s *store, work func(context.Context) (T, error)) (result T, err error) {
	if s.open.Err() != nil {
		return result, driver.NotSent(errClosed)
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	result, err = work(ctx)
	if errors.Is(err, context.DeadlineExceeded) && s.links != nil {
		s.links.dropSilent(began)
	}
	return result, s.explain(err)
}

// get is a linearizable read.
func (s *store) get(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return withLeader(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) { return s.client.Get(ctx, key, opts...) })
}

// read returns the queue for name, and the revision and the term in which it was so.
func (s *store) read(ctx context.Context, name string) (queue, *etcdserverpb.ResponseHeader, error) {
	got, err := s.get(ctx, s.keys.lock(name), clientv3.WithPrefix())
	if err != nil {
		return nil, nil, err
	}
	return s.keys.queue(got.Kvs), got.Header, nil
}

func (s *store) Ping(ctx context.Context) error {
	_, err := call(ctx, s, s.probe)
	return err
}

// probe reads in a transaction. A plain read that a learner refuses is repeated by etcd's
// client, which then reports only a timeout.
func (s *store) probe(ctx context.Context) (*clientv3.TxnResponse, error) {
	return s.transact(ctx, []clientv3.Op{clientv3.OpGet(s.keys.probe())})
}

// transact sends ops as one request, with an Else branch that is never taken.
func (s *store) transact(ctx context.Context, ops []clientv3.Op, never ...clientv3.Op) (*clientv3.TxnResponse, error) {
	return withLeader(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return s.client.Txn(ctx).Then(ops...).Else(never...).Commit()
	})
}

func (s *store) Close() error {
	s.background.Stop()
	s.background.Wait()
	if s.links == nil {
		return nil
	}
	return s.client.Close()
}
