package sqlstore

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/recovery"
)

// Diagnose implements driver.Driver.
func (s *Store) Diagnose(ctx context.Context) (findings []driver.Finding) {
	err := s.call(ctx, ordinary, func(ctx context.Context) error {
		findings = s.dialect.Diagnose(ctx, s.pool)
		if s.dialect.Recovery.Observe != nil {
			findings = append(findings, recovery.Diagnose(ctx, &markKeeper{store: s, db: s.pool}, s.dialect.Recovery.Time))
		}
		return nil
	})
	if err != nil {
		return []driver.Finding{{Check: "tables", Verdict: driver.Failed, Detail: err.Error(), Cure: "make the lock tables reachable"}}
	}
	return findings
}

// CheckClock compares the database's clock with this host's.
func (s Session) CheckClock(ctx context.Context) driver.Finding {
	return driver.CheckClock(func() (time.Time, error) {
		m, err := s.meta(ctx, s.Each)
		return m.now, err
	})
}

// NotWritable is the finding for a standby or replica, or for the failure to tell.
func NotWritable(err error) driver.Finding {
	if err != nil {
		return driver.CannotRead("whether the database takes writes", err).Named("writable")
	}
	return driver.Fail("the database is read-only, as a standby or replica is", "connect to the primary").Named("writable")
}

// Durable is the finding for a database that syncs each commit.
var Durable = driver.Passf("every grant is synced to disk")

// NotDurable is the finding for a database that does not.
func NotDurable(cause, cure string) driver.Finding {
	return driver.Warn(cause+", so a crash can lose a grant, a ticket or a result of Once", cure)
}
