package zklock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock/internal/zknode"
	"github.com/dibs/dibs/internal/driver"
)

// maxRecordTries bounds a Record that keeps finding things changed under it.
const maxRecordTries = 8

var errContended = errors.New("the record or its bucket kept changing")

func (s *store) bucketPath(bucket string) string { return s.root + "/" + zknode.Records + "/" + bucket }

func (s *store) Record(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (bool, error) {
	conn, holderID, held, err := s.borrowFromHolder(req.Name)
	if err != nil {
		return false, err
	}
	defer s.giveBack(conn)
	if holderID != req.ID {
		return callOn(ctx, s, conn, conn.records, func(ctx context.Context) (bool, error) {
			if err := conn.Barrier(); err != nil {
				return false, err
			}
			record, live, err := s.readRecord(ctx, conn, req.Name)
			return live && record.Claim == req.ID, err
		})
	}
	record := zknode.Record{Name: req.Name, Claim: req.ID, Value: value}
	recorded, err := callOn(ctx, s, conn, conn.records, func(ctx context.Context) (bool, error) {
		return s.writeRecord(ctx, conn, held, record, keep, req)
	})
	if recorded {
		s.sweepWithin(keep)
		s.startSweeping()
	}
	return recorded, err
}

func (s *store) writeRecord(ctx context.Context, conn *session, held node, record zknode.Record, keep time.Duration, req driver.Request) (bool, error) {
	bucket, name := zknode.RecordNode(record.Name)
	bucket = s.bucketPath(bucket)
	now, err := s.serverTime(conn)
	if err != nil {
		return false, err
	}
	for try := range maxRecordTries {
		var old *zknode.Record
		// An old record is rare, so the first try of a small write skips the read. Its creation fails
		// if there is one.
		if try > 0 || req.Replaces || len(record.Value) > smallRecord {
			var live bool
			old, live, err = s.readRecord(ctx, conn, record.Name)
			ours := live && old.Claim == record.Claim
			mayWrite := held.path != "" && (!live || req.MayReplace(old.Value, record.Value))
			if err != nil || ours || !mayWrite {
				return ours, err
			}
		}
		ops := []any{&zk.CheckVersionRequest{Path: held.path, Version: -1}}
		if old != nil {
			removal, err := conn.removalOf(bucket, *old)
			if err != nil {
				return false, err
			}
			ops = append(ops, removal...)
		}
		w := &write{}
		err = conn.withRecordBytes(ctx, len(record.Value), func() error {
			record.Expires = now.latest().Add(keep).UnixMilli()
			data := record.Encode()
			w.ops = append(slices.Clip(ops),
				&zk.CreateRequest{Path: bucket + "/" + record.Marker().Name(), Acl: s.acl},
				&zk.CreateRequest{Path: bucket + "/" + name, Acl: s.acl, Data: data},
			)
			if len(data) > smallRecord {
				conn.send([]*write{w})
				return w.err
			}
			return conn.write(w)
		})
		switch {
		case errors.Is(err, zk.ErrNodeExists): // an old record, or an earlier try of this call
		case !errors.Is(err, zk.ErrNoNode):
			return err == nil, err
		case failedOp(w.results) == 0:
			held = node{} // the lock is lost, but an earlier try may have recorded
		default:
			if err := s.makeContainer(conn, bucket); err != nil {
				return false, err
			}
		}
	}
	return false, errContended
}

// removalOf returns the operations that delete a record. With its marker among
// them, they fail if another record has taken its place.
func (conn *session) removalOf(bucket string, record zknode.Record) ([]any, error) {
	marker := record.Marker()
	ops := []any{deletion(bucket, marker.Node)}
	marked, _, err := conn.Exists(bucket + "/" + marker.Name())
	if marked {
		ops = append(ops, deletion(bucket, marker.Name()))
	}
	return ops, err
}

func deletion(parent, child string) *zk.DeleteRequest {
	return &zk.DeleteRequest{Path: parent + "/" + child, Version: -1}
}

func (s *store) Recall(ctx context.Context, name string) (driver.Record, error) {
	var none driver.Record
	s.startSweeping()
	conn, holderID, _, err := s.borrowFromHolder(name)
	if err != nil {
		return none, err
	}
	defer s.giveBack(conn)
	return callOn(ctx, s, conn, conn.records, func(ctx context.Context) (driver.Record, error) {
		if holderID == "" { // the server that confirmed a grant has seen all that earlier holders wrote
			if err := conn.catchUp(); err != nil {
				return none, err
			}
		}
		record, live, err := s.readRecord(ctx, conn, name)
		if !live {
			return none, err
		}
		now := s.clock.Load() // the reading by which it was found live, or a later one
		return driver.Record{Value: record.Value, Remaining: max(time.UnixMilli(record.Expires).Sub(now.latest()), 0)}, nil
	})
}

func (s *store) Forget(ctx context.Context, name string) (bool, error) {
	conn, err := s.borrow()
	if err != nil {
		return false, err
	}
	defer s.giveBack(conn)
	var record *zknode.Record // read once: after a lost reply, a later run's may be in its place
	return callOn(ctx, s, conn, conn.records, func(ctx context.Context) (bool, error) {
		if err := conn.catchUp(); err != nil {
			return false, err
		}
		if record == nil {
			stored, live, err := s.readRecord(ctx, conn, name)
			if !live {
				return false, err
			}
			record = stored
		}
		bucket, _ := zknode.RecordNode(name)
		removal, err := conn.removalOf(s.bucketPath(bucket), *record)
		if err != nil {
			return false, err
		}
		if len(removal) == 1 { // the marker is gone, and so is the record unless the marker was deleted by hand
			if again, _, err := s.readRecord(ctx, conn, name); again == nil || again.Claim != record.Claim {
				return err == nil, err
			}
		}
		_, err = conn.Multi(removal...)
		return true, ignore(err, zk.ErrNoNode)
	})
}

// borrowFromHolder is borrow for the session of this client's holder of a lock.
// Without one, it returns any session and no ID.
func (s *store) borrowFromHolder(name string) (_ *session, id string, held node, _ error) {
	s.mu.Lock()
	if p := s.parents[name]; p != nil && p.holder != nil && !p.holder.ended && p.holder.held != nil {
		defer s.mu.Unlock()
		p.holder.conn.users++
		return p.holder.conn, p.holder.req.ID, *p.holder.held, nil
	}
	s.mu.Unlock()
	conn, err := s.borrow()
	return conn, "", node{}, err
}

// fetch reads a node that may be large. Unless the limit on bytes allows the largest record, it
// learns the size first.
func (conn *session) fetch(ctx context.Context, node string) (data []byte, _ error) {
	get := func() (err error) {
		data, _, err = conn.Get(node)
		return err
	}
	if conn.recordBytes.TryAcquire(driver.MaxRecord) {
		defer conn.recordBytes.Release(driver.MaxRecord)
		err := get()
		return data, err
	}
	stat, err := conn.stat(node)
	if err == nil {
		err = conn.withRecordBytes(ctx, int(stat.DataLength), get)
	}
	return data, err
}

// readRecord returns the stored record, expired or not, or nil.
func (s *store) readRecord(ctx context.Context, conn *session, name string) (_ *zknode.Record, live bool, _ error) {
	bucket, node := zknode.RecordNode(name)
	data, err := conn.fetch(ctx, s.bucketPath(bucket)+"/"+node)
	if err != nil {
		return nil, false, ignore(err, zk.ErrNoNode)
	}
	record, err := zknode.DecodeRecord(name, data)
	if err != nil {
		return nil, false, err
	}
	now, err := s.serverTime(conn)
	if err != nil {
		return nil, false, err
	}
	return &record, now.earliest().UnixMilli() < record.Expires, nil
}
