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

// TokenSQL is nextToken in SQL, for a dialect's clock in Unix microseconds. next is for the row of a
// live holder, whose token is above the floor that the row began with. byClock is for statements that
// grant only where the clock is the highest term.
func TokenSQL(clock string) (next, byClock string) {
	byClock = fmt.Sprintf("%d * %s", TokenUnit, clock)
	return fmt.Sprintf("GREATEST(token + %d, %s)", TokenUnit, byClock), byClock
}
