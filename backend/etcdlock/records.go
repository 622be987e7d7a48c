package etcdlock

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
)

// maxBatchedRecord keeps a batch well below etcd's default limit of 1.5 MiB on a request.
const maxBatchedRecord = 8 << 10

// recordHeader is the first line of a record's value. It is stored.
type recordHeader struct {
	Format int    `json:"format"`
	Claim  string `json:"claim"`

	// A new leader gives every lease its full time again. So once Raft's Term has passed,
	// the record also ends at Until, in Unix milliseconds. Without them only its lease counts.
	Term  uint64 `json:"term,omitempty"`
	Until int64  `json:"until,omitempty"`
}

// newHeader dates a record by the later of the host's and the server's clocks, so that a slow
// clock cannot cut it short.
func (s *store) newHeader(ctx context.Context, id string, keep time.Duration, l *etcdLease) recordHeader {
	header := recordHeader{Format: format, Claim: id}
	if _, latest, known := s.serverTime(ctx); known {
		header.Term, header.Until = l.term, max(time.Now().UnixMilli(), latest.UnixMilli())+keep.Milliseconds()
	}
	return header
}

// unlimited is the time left to a record that only its lease ends.
const unlimited = time.Duration(math.MaxInt64)

// timeLeft is how long a record that was read in term still lasts by the clocks. It has ended only
// if both the host's and the server's say so, so that a fast clock cannot cut it short.
func (s *store) timeLeft(ctx context.Context, header recordHeader, term uint64) time.Duration {
	if header.Until == 0 || header.Term == term {
		return unlimited
	}
	until := time.UnixMilli(header.Until)
	if left := time.Until(until); left > 0 {
		return left
	}
	if earliest, _, known := s.serverTime(ctx); known {
		return until.Sub(earliest)
	}
	return unlimited
}

func parseRecord(kv *mvccpb.KeyValue) (header recordHeader, value []byte, _ error) {
	line, value, _ := bytes.Cut(kv.Value, []byte("\n"))
	switch err := json.Unmarshal(line, &header); {
	case err != nil || header.Format < 1:
		return header, nil, driver.Unsupportedf("the key %q holds something that dibs did not write", kv.Key)
	case header.Format > format:
		return header, nil, driver.NewerFormat(fmt.Sprintf("the record %q", kv.Key), header.Format, format)
	}
	return header, value, nil
}

func unchanged(key string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(key), "=", revision)
}

func (s *store) Record(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (recorded bool, _ error) {
	return call(ctx, s, func(ctx context.Context) (bool, error) {
		st, err := s.holding(ctx, req)
		if err != nil {
			return false, err
		}
		if !st.holds {
			st.created = -1 // which no key matches, so that the transaction only reads
		}
		l, err := s.leases.forRecord(ctx, keep)
		if err != nil {
			return false, err
		}
		key, holds := s.keys.record(req.Name), s.titleOf(req, st).validFor(st.created)
		line, _ := json.Marshal(s.newHeader(ctx, req.ID, keep, l))
		put := clientv3.OpPut(key, string(line)+"\n"+string(value), clientv3.WithLease(l.id))
		for replaced := int64(0); ; {
			t := &txn{
				ctx: ctx, name: req.Name, when: append([]clientv3.Cmp{unchanged(key, replaced)}, holds...),
				then: []clientv3.Op{put}, otherwise: []clientv3.Op{clientv3.OpGet(key)},
			}
			if len(value) > maxBatchedRecord {
				s.send([]*txn{t})
			} else {
				s.batcher.Do(t)
			}
			if t.err != nil || t.succeeded {
				return t.succeeded, t.err
			}
			var found int64
			if kvs := t.results[0].GetResponseRange().Kvs; len(kvs) > 0 {
				header, stored, err := parseRecord(kvs[0])
				if err != nil || header.Claim == req.ID {
					return err == nil, err
				}
				if !req.MayReplace(stored, value) && s.timeLeft(ctx, header, t.term) > 0 {
					return false, nil
				}
				found = kvs[0].ModRevision
			}
			if found == replaced { // the record is as expected, so the claim does not hold the lock
				return false, nil
			}
			replaced = found
		}
	})
}

func (s *store) Recall(ctx context.Context, name string) (driver.Record, error) {
	return call(ctx, s, func(ctx context.Context) (driver.Record, error) {
		key := s.keys.record(name)
		got, err := s.get(ctx, key)
		if err != nil {
			return driver.Record{}, err
		}
		if len(got.Kvs) == 0 {
			s.readClock() // a Record is likely to follow, and need not wait for that
			return driver.Record{}, nil
		}
		header, value, err := parseRecord(got.Kvs[0])
		if err != nil {
			return driver.Record{}, err
		}
		if left := s.timeLeft(ctx, header, got.Header.RaftTerm); left > 0 {
			byLease, err := s.remaining(ctx, got.Kvs[0].Lease)
			return driver.Record{Value: value, Remaining: min(left, byLease)}, err
		}
		// Once it is deleted, no other reading of the clocks can find it alive.
		_, err = s.remove(ctx, name, unchanged(key, got.Kvs[0].ModRevision))
		if errors.Is(err, rpctypes.ErrPermissionDenied) { // this user only reads
			err = nil
		}
		return driver.Record{}, err
	})
}

func (s *store) Forget(ctx context.Context, name string) (found bool, _ error) {
	return call(ctx, s, func(ctx context.Context) (bool, error) {
		key := s.keys.record(name)
		got, err := s.get(ctx, key)
		if err != nil {
			return false, driver.NotSent(err)
		}
		if len(got.Kvs) == 0 {
			return false, nil
		}
		header, _, _ := parseRecord(got.Kvs[0]) // one that cannot be read can still be forgotten
		live := s.timeLeft(ctx, header, got.Header.RaftTerm) > 0
		_, err = s.remove(ctx, name, unchanged(key, got.Kvs[0].ModRevision))
		return live && err == nil, err
	})
}
