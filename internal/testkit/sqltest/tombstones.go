package sqltest

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// RaceTombstones sends acquires at the same time as their releases in doubt, on new
// names and known ones. Whichever comes first, nothing may stay.
func RaceTombstones(t *testing.T, s Store) {
	late, releaser := Attach(t, s.Backend(t, Direct)), Attach(t, s.Backend(t, Direct))
	jitter := rand.New(rand.NewPCG(1, 2))
	for round := range 60 {
		req := late.Request(strconv.Itoa(round/3), driver.Exclusive)
		headStart := time.Duration(jitter.IntN(3000)) * time.Microsecond
		Together(t, 2, func(i int) error {
			if i == 0 {
				return errorOf(releaser.Release(t.Context(), InDoubt(req)))
			}
			time.Sleep(headStart)
			return errorOf(late.Acquire(t.Context(), req))
		})
		wantRows(t, s.Rows(t, "SELECT name FROM $t WHERE claim_id <> '' UNION ALL SELECT name FROM $t_claims"))
	}
}

// InDoubt is req as the Release of a claim whose Acquire went unanswered.
func InDoubt(req driver.Request) driver.Request {
	req.InDoubt = true
	return req
}

func tombstoneRecord(t *testing.T, s Store) {
	p := Attach(t, s.Backend(t, Direct))
	req := p.Request("n", driver.Exclusive)
	Must(t, errors.Join(errorOf(p.Release(t.Context(), InDoubt(req))), errorOf(p.Release(t.Context(), InDoubt(req)))))
	s.awaitSweep(t)
	wantRows(t, s.Rows(t, "SELECT name FROM $t_records WHERE name NOT LIKE '_recovery'"), "\x1dtombstone:"+req.ID)
	p.Ask(req, false)
	s.Exec(t, "UPDATE $t_records SET expires = '2001-01-01 00:00:00' WHERE name NOT LIKE '_recovery'")
	s.awaitSweep(t)
}
