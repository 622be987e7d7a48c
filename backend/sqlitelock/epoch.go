package sqlitelock

import (
	"context"
	"sync"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

// fileStore treats claims as lost if they were made before its file was deleted or replaced. The
// new file may have them too, as a copy does, but another client may have had the lock in between.
type fileStore struct {
	*sqlstore.Store
	file *file

	mu     sync.Mutex
	epochs map[string]int64 // by claim ID
}

func (s *fileStore) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	reply, err := s.Store.Acquire(ctx, req)
	if err == nil && req.Renewed && (reply.Granted || req.Wait) { // only these are sure to be released or found lost
		s.remember(req.ID)
	}
	return reply, err
}

func (s *fileStore) Transfer(ctx context.Context, t driver.Transfer) (driver.Reply, error) {
	reply, err := s.Store.Transfer(ctx, t)
	if err != nil {
		return reply, err
	}
	s.mu.Lock()
	outdated := s.outdated(t.From)
	s.mu.Unlock()
	if outdated && reply.Granted {
		if _, err := s.Store.Release(ctx, t.Request); err != nil {
			return driver.Reply{}, err // a repeat has to find it outdated too
		}
		reply = driver.Reply{}
	}
	s.drop(t.From)
	if t.TakeOver && t.Renewed && reply.Granted {
		s.remember(t.ID)
	}
	return reply, nil
}

// drop forgets a claim that has ended, and reports whether it was outdated.
func (s *fileStore) drop(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	outdated := s.outdated(id)
	delete(s.epochs, id)
	return outdated
}

func (s *fileStore) remember(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.epochs[id] = s.file.epoch.Load()
}

func (s *fileStore) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	renewals := s.Store.Renew(ctx, reqs)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, req := range reqs {
		if s.outdated(req.ID) {
			renewals[i] = driver.Renewal{}
		}
		if !renewals[i].Held && renewals[i].Err == nil {
			delete(s.epochs, req.ID)
		}
	}
	return renewals
}

func (s *fileStore) Release(ctx context.Context, req driver.Request) (bool, error) {
	missing, err := s.Store.Release(ctx, req)
	outdated := s.drop(req.ID)
	return missing || err == nil && outdated, err
}

func (s *fileStore) outdated(id string) bool {
	epoch, known := s.epochs[id]
	return known && epoch != s.file.epoch.Load()
}
