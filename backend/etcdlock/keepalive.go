package etcdlock

import (
	"context"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	maxQueuedKeepAlives = 4096

	// keepAlivesInFlight is low enough for all their answers to fit in gRPC's window unread.
	keepAlivesInFlight = 512

	// keepAliveTries allows for a stream that broke while it was idle, and then for one to a
	// learner.
	keepAliveTries = 3
)

// keepAlives sends all of a store's keep-alives down one stream. The client's KeepAliveOnce opens
// a stream and signs in for each request, and its KeepAlive sends on a schedule of its own.
type keepAlives struct {
	mu    sync.Mutex
	start sync.Once
	queue chan *keepAlive

	// These belong to the goroutine that sends.
	stream      etcdserverpb.Lease_LeaseKeepAliveClient
	closeStream context.CancelFunc
}

// keepAlive is one request to start a lease's time again.
type keepAlive struct {
	lease    clientv3.LeaseID
	asked    time.Time
	answered chan struct{}
	renewed  bool
}

// await reports whether the lease was renewed before ctx ended.
func (k *keepAlive) await(ctx context.Context) bool {
	select {
	case <-k.answered:
	case <-ctx.Done():
	}
	return background.Closed(k.answered) && k.renewed // the answer goes first if both are ready
}

// keepAlive asks for l to last until needed, unless a recent request has done so.
func (s *store) keepAlive(l *etcdLease, needed instant) *keepAlive {
	s.keepAlives.start.Do(func() { s.background.Go(s.sendKeepAlives) })
	s.keepAlives.mu.Lock()
	defer s.keepAlives.mu.Unlock()
	if last := l.lastKeepAlive; last != nil && l.endIfRenewed(last.asked) >= needed && age(last.asked) < sharedFor {
		return last
	}
	k := &keepAlive{lease: l.id, asked: time.Now(), answered: make(chan struct{})}
	l.lastKeepAlive = k
	select {
	case s.keepAlives.queue <- k:
	default:
		close(k.answered)
	}
	return k
}

func (s *store) sendKeepAlives() {
	for queue := s.keepAlives.queue; ; {
		var batch []*keepAlive
		select {
		case first := <-queue:
			batch = append(batch, first)
		case <-s.open.Done():
			return
		}
		for len(queue) > 0 && len(batch) < keepAlivesInFlight {
			batch = append(batch, <-queue)
		}
		for try := 0; try < keepAliveTries && len(batch) > 0 && age(batch[len(batch)-1].asked) < maxKeepAliveWait; try++ {
			batch = batch[s.exchange(batch):]
		}
		for _, k := range batch {
			close(k.answered)
		}
	}
}

// exchange returns how many of batch were answered. After a failure the next one has a new stream.
func (s *store) exchange(batch []*keepAlive) (answered int) {
	conn, ka := s.client.ActiveConnection(), &s.keepAlives
	if conn == nil {
		return s.exchangeInProcess(batch)
	}
	var ctx context.Context
	if ka.stream == nil {
		ctx, ka.closeStream = context.WithCancel(clientv3.WithRequireLeader(s.open))
	}
	defer time.AfterFunc(driver.CallTimeout, ka.closeStream).Stop()
	var err error
	if ka.stream == nil {
		ka.stream, err = etcdserverpb.NewLeaseClient(conn).LeaseKeepAlive(ctx, grpc.WaitForReady(true))
	}
	if err == nil {
		answered = sendAndReceive(ka.stream, batch)
	}
	if answered < len(batch) {
		ka.closeStream()
		ka.stream = nil
	}
	return answered
}

func sendAndReceive(stream etcdserverpb.Lease_LeaseKeepAliveClient, batch []*keepAlive) (answered int) {
	for _, k := range batch {
		if stream.Send(&etcdserverpb.LeaseKeepAliveRequest{ID: int64(k.lease)}) != nil {
			return 0
		}
	}
	for i, k := range batch {
		answer, err := stream.Recv()
		if err != nil || answer.ID != int64(k.lease) {
			return i
		}
		k.renewed = answer.TTL > 0
		close(k.answered)
	}
	return len(batch)
}

// exchangeInProcess is for the client of an embedded server, which has no connection.
func (s *store) exchangeInProcess(batch []*keepAlive) (answered int) {
	ctx, cancel := context.WithTimeout(s.open, driver.CallTimeout)
	defer cancel()
	for _, k := range batch {
		_, err := s.client.KeepAliveOnce(ctx, k.lease)
		k.renewed = err == nil
		close(k.answered)
	}
	return len(batch)
}
