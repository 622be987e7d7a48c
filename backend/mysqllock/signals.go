package mysqllock

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

// signalLock is the name of a user-level lock, given an expression for a claim's ID or a receipt.
func signalLock(name string) string { return "CONCAT('dibs:', " + name + ")" }

// Change implements sqlstore.SignalLocks.
func (*fastPaths) Change(change sqlstore.SignalChange) sqlstore.Statement {
	return sqlstore.Statement{Query: "DO 0" + takes(change.Take) + releases(change.Release)}
}

func takes(names []string) (calls string) {
	for _, name := range names {
		calls += ", GET_LOCK(" + signalLock(literal(name)) + ", 0)"
	}
	return calls
}

func releases(names []string) (calls string) {
	for _, name := range names {
		calls += ", RELEASE_LOCK(" + signalLock(literal(name)) + ")"
	}
	return calls
}

// IfTaken implements sqlstore.SignalLocks.
func (*fastPaths) IfTaken(id string) string {
	return "IF(IS_USED_LOCK(" + signalLock(id) + ") IS NULL, " + empty + ", " + id + ")"
}

// Await implements sqlstore.SignalLocks. MySQL's own timeout is in whole seconds, so the statement's
// time limit ends the wait there.
func (s *fastPaths) Await(ctx context.Context, db sqlstore.Session, blocker string, timeout time.Duration, waiter driver.Request) (token int64, err error) {
	timeout = max(timeout, 0) + time.Millisecond
	seconds, lock := timeout.Seconds(), signalLock(literal(blocker))
	if !s.mariaDB.Load() {
		seconds = math.Ceil(seconds)
	}
	err = db.Send(ctx, sqlstore.Statement{
		Query: fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */ GET_LOCK(%s, %.3f) + RELEASE_LOCK(%[2]s) INTO @dibs_found FROM DUAL FOR UPDATE", timeout.Milliseconds(), lock, seconds),
	}, sqlstore.Statement{
		Query: "SELECT COALESCE((SELECT token FROM {locks} WHERE name = ? AND claim_id = ?), 0) FROM DUAL WHERE IS_USED_LOCK(" + signalLock("?") + ") IS NOT NULL FOR UPDATE",
		Args:  []any{waiter.Name, waiter.ID, sqlstore.Receipt(waiter.ID, waiter.Sent)}, Dest: []any{&token}, Visit: func() {},
	})
	if classify(err) == sqlstore.Blocked {
		return 0, nil
	}
	return token, err
}
