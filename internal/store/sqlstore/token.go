package sqlstore

import (
	"fmt"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

// TokenUnit is what a driver's token is multiplied by in the tables, so that an
// operator sees the same number there as on the lease.
const TokenUnit = 1 << driver.TurnBits

// nextToken returns the stored token of a grant at now, given the row's last and the floor.
func nextToken(last, floor int64, now time.Time) int64 {
	return TokenUnit * lockstate.NextToken(max(last, floor)/TokenUnit, now)
}

// TokenSQL is nextToken in SQL, for a dialect's clock in Unix microseconds. next is the
// whole formula, with the row's last token in the expression last. byClock is its value
// where the clock is the highest term, for statements that grant only in that case.
func TokenSQL(clock, last string) (next, byClock string) {
	byClock = fmt.Sprintf("%d * %s", TokenUnit, clock)
	return fmt.Sprintf("GREATEST(%s + %d, (SELECT token_floor + %[2]d FROM {meta} WHERE id = 1), %s)", last, TokenUnit, byClock), byClock
}
