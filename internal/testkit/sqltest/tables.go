package sqltest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// farToken is what a clock that was set a century ahead would have given.
const farToken = 5_000_000_000_000_000 << driver.TurnBits

var tableTests = map[string]func(*testing.T, Store){
	"ManyClientsMakeFirstUseAtOnce": func(t *testing.T, s Store) {
		var clients []*dibs.Client
		for range 8 {
			clients = append(clients, s.Client(t))
		}
		Together(t, len(clients), func(i int) error { return clients[i].Do(t.Context(), "n", Nothing) })
	},

	"AnOperatorReadsTheHolderWithAPlainSelect": func(t *testing.T, s Store) {
		client := s.Client(t)
		lease := Hold(t, client, `it's 库存 ?\`, dibs.WithLabel("nightly $1"))
		status, err := client.Inspect(t.Context(), lease.Name())
		Must(t, err)
		holder := status.Holders[0]
		wantRows(t, s.Rows(t, "SELECT name, host, pid, label, token FROM $t WHERE expires > since"),
			fmt.Sprintf("%s|%s|%d|nightly $1|%d", lease.Name(), holder.Host, holder.PID, lease.Token()))
	},

	"G7_TokensRiseAfterCleanUpThoughTheClockWentBack": func(t *testing.T, s Store) {
		client := s.Client(t)
		Token(t, client, "n")
		s.Exec(t, "UPDATE $t SET token = "+strconv.Itoa(farToken))
		last := int64(farToken)
		for range 2 {
			s.awaitSweep(t)
			last = wantAbove(t, wantAbove(t, last, Token(t, client, "n")), Token(t, client, "n"))
		}
	},

	"G7_ARowDeletedByHandLosesItsHoldersAndKeepsItsQueue": func(t *testing.T, s Store) {
		client, waiter := s.Client(t), s.Client(t)
		last := Token(t, client, "n")
		for _, mode := range []dibs.Option{{}, dibs.WithShared()} {
			lease := Hold(t, client, "n", mode)
			outcome := Enqueue(t, waiter, "n")
			s.Exec(t, "DELETE FROM $t")
			Must(t, <-outcome)
			WantError(t, lease.Extend(t.Context()), dibs.ErrLost, "deleted")
			last = wantAbove(t, max(last, lease.Token()), Token(t, client, "n"))
		}
	},

	"PingMakesNoTables": func(t *testing.T, s Store) {
		Must(t, s.Client(t).Ping(t.Context()))
		if _, err := s.DB.Exec("SELECT * FROM " + s.Table + "_meta"); err == nil {
			t.Fatal("tables were made")
		}
	},

	"DroppedTablesAreMadeAgain": func(t *testing.T, s Store) {
		client := s.Client(t)
		last := Token(t, client, "n")
		s.Exec(t, "DROP TABLE $t", "DROP TABLE $t_claims", "DROP TABLE $t_records", "DROP TABLE $t_meta")
		wantAbove(t, last, Token(t, client, "n"))
	},

	"AnApplicationsTableIsRefusedAndLeftAlone": func(t *testing.T, s Store) {
		s.Exec(t, "CREATE TABLE $t (name VARCHAR(10))", "INSERT INTO $t VALUES ('mine')")
		WantError(t, s.Client(t).Do(t.Context(), "n", Nothing), dibs.ErrInvalid, "not made by dibs")
		wantRows(t, s.Rows(t, "SELECT * FROM $t"), "mine")
		if _, err := s.DB.Exec("SELECT * FROM " + s.Table + "_meta"); err == nil {
			t.Fatal("companion tables were made")
		}
	},

	"ANewerFormatIsRefusedAndLeftAlone": func(t *testing.T, s Store) {
		p := Attach(t, s.Backend(t, Direct))
		held := p.Claim("held", driver.Exclusive, true)
		p.Drop(p.Claim("idle", driver.Exclusive, true))
		s.Exec(t, "UPDATE $t_meta SET format = 2")
		before := s.Rows(t, "SELECT * FROM $t ORDER BY name")

		errs := []error{p.Renew(t.Context(), []driver.Request{held})[0].Err, s.Client(t).Do(t.Context(), "new", Nothing), p.Ping(t.Context())}
		errs = append(errs, errorOf(p.Release(t.Context(), held)), errorOf(p.Inspect(t.Context(), "held")), errorOf(p.Recall(t.Context(), "held")))
		for _, name := range []string{"idle", "new"} {
			errs = append(errs, errorOf(p.Acquire(t.Context(), p.Request(name, driver.Exclusive))))
		}
		for _, err := range errs {
			WantError(t, err, errors.ErrUnsupported, "format 2")
		}
		wantRows(t, s.Rows(t, "SELECT * FROM $t ORDER BY name"), before...)
	},

	"AnotherClientHearsOfAHandOffWithoutAHeartbeat": func(t *testing.T, s Store) {
		holder, waiter := Attach(t, s.Backend(t, Direct)), Attach(t, s.Backend(t, Direct))
		for _, mode := range []driver.Mode{driver.Exclusive, driver.Shared} {
			held := holder.Claim(string(mode), driver.Exclusive, true)
			wanted := waiter.Claim(string(mode), mode, false)
			holder.Drop(held)
			waiter.Await(wanted)
		}
	},

	"G8_ALongQueueIsServedInOrderWithoutBeingRewritten": func(t *testing.T, s Store) {
		p := Attach(t, s.Backend(t, Direct))
		first := p.Claim("n", driver.Exclusive, true)
		second := p.Claim("n", driver.Exclusive, false)
		// Behind it stand 100 who have died, 300 readers and 100 writers.
		var rows []string
		for i := range 500 {
			mode, expires := driver.Shared, "2100-01-01"
			if i < 100 {
				expires = "2001-01-01"
			} else if i >= 400 {
				mode = driver.Exclusive
			}
			rows = append(rows, fmt.Sprintf("('%032x', 'n', '%s', '', 0, '', '2001-01-01 00:00:00', '%s 00:00:00', 0, 0, %d)", i, mode, expires, i+10))
		}
		s.Exec(t, "INSERT INTO $t_claims (claim_id, name, mode, host, pid, label, since, expires, permits, stamp, place) VALUES "+strings.Join(rows, ", "),
			"UPDATE $t SET claims = claims + 500")
		leaver := p.Claim("n", driver.Exclusive, false)
		last := p.Claim("n", driver.Exclusive, false)
		p.Drop(leaver)

		const rest = "SELECT * FROM $t_claims WHERE place >= 110 ORDER BY place"
		before := s.Rows(t, rest)
		p.Drop(first)
		p.Ask(second, true)
		wantRows(t, s.Rows(t, rest), before...)

		p.Drop(second)
		status, err := p.Inspect(t.Context(), "n")
		Must(t, err)
		if len(status.Holders) != 300 || len(status.Waiters) != 101 || status.Waiters[0].ID != fmt.Sprintf("%032x", 400) || status.Waiters[100].ID != last.ID {
			t.Fatalf("got %d holders and the waiters %+v", len(status.Holders), status.Waiters)
		}
		wantRows(t, s.Rows(t, "SELECT claims FROM $t"), "401")
	},

	"G3_CallsThatShareAStatementKeepTheirOwnOutcomes": func(t *testing.T, s Store) {
		client, other := s.Client(t), s.Client(t)
		leases, last := make([]*dibs.Lease, 40), make([]int64, 40)
		for round := range 3 { // new names, known ones, and a mixture
			name := func(i int) string { return fmt.Sprintf(`{"库,\%d' NULL}`, i+round/2*(i%2)*100) }
			Together(t, len(leases), func(i int) (err error) {
				leases[i], err = client.Acquire(t.Context(), name(i))
				return err
			})
			broken := make([]bool, len(leases))
			for i, lease := range leases {
				status, err := other.Inspect(t.Context(), name(i))
				Must(t, err)
				if len(status.Holders) != 1 || status.Holders[0].Token != lease.Token() {
					t.Errorf("a lease has token %d, and the store %+v", lease.Token(), status)
				} else if i%7 == 0 {
					broken[i], err = other.Break(t.Context(), name(i), status.Holders[0].ID)
					Must(t, err)
				}
				last[i] = wantAbove(t, last[i], lease.Token())
			}
			Together(t, len(leases), func(i int) error {
				if err := leases[i].Release(t.Context()); errors.Is(err, dibs.ErrLost) != broken[i] {
					return fmt.Errorf("broken=%v, and the release gave %w", broken[i], err)
				}
				return nil
			})
			wantRows(t, s.Rows(t, "SELECT name FROM $t WHERE claim_id <> ''"))
		}
	},

	"ReadingMakesNoTables":                                     ReadingMakesNothing,
	"AClientCleansUpInRoundsWithoutBeingAsked":                 SweepInRounds,
	"G9_TombstonesRaceWithAcquires":                            RaceTombstones,
	"G9_ATombstoneIsARecordThatLastsItsTime":                   tombstoneRecord,
	"G10_LeasesOutliveAFloodOfOnce":                            floodOfOnce,
	"RecordsAndRecallsThatShareAStatementKeepTheirOwnOutcomes": batchedRecords,
	"RecordsInOneBatchReplaceEachOther":                        batchedReplacements,
	"G1_ManySharedHoldersKeepAWriterOutToTheLast":              manySharers,
	"G1_ALargeSemaphoreKeepsItsSmallestLimit":                  manyPermits,
	"ListGoesThroughManyPages":                                 ListPages,
	"G1_ContentionOverManyNamesIsNeverAnError":                 Contend,
}

// SweepInRounds leaves more stale rows than one round cleans.
func SweepInRounds(t *testing.T, s Store) {
	p := Attach(t, s.Backend(t, Direct))
	_, err := p.Break(t.Context(), "n", "") // makes the tables
	Must(t, err)
	s.insertLocks(t, "old", 450, "2001-01-01")
	req := p.Claim("n", driver.Exclusive, true)
	_, err = p.Record(t.Context(), req, []byte{1}, time.Millisecond)
	Must(t, err)
	rig.Eventually(t, "only the held lock is left", func() error {
		return wantNone(s.Rows(t, "SELECT name FROM $t WHERE name <> 'n' UNION ALL SELECT name FROM $t_records WHERE name NOT LIKE '_recovery'"))
	})
	p.Drop(req)
}

// ListPages lists more locks than one query returns.
func ListPages(t *testing.T, s Store) {
	client := s.Client(t)
	for _, name := range []string{"a", "B1", "c"} {
		Hold(t, client, name)
	}
	s.insertLocks(t, "b", 2100, "2100-01-01")
	for prefix, want := range map[string]int{"": 2103, "b": 2100, "b1": 1111, "b_": 0} {
		var names []string
		for status, err := range client.List(t.Context(), prefix) {
			Must(t, err)
			names = append(names, status.Name)
		}
		if listed := len(names); listed != want || len(slices.Compact(names)) != want {
			t.Errorf("the prefix %q gave %d locks, want %d different ones", prefix, listed, want)
		}
	}
}

// Contend has clients fight over a few names, alone and in batches.
func Contend(t *testing.T, s Store) {
	clients := []*dibs.Client{s.Client(t), s.Client(t), s.Client(t)}
	var inside [5]atomic.Int32
	Together(t, 18, func(i int) error {
		for round := range 10 {
			n := (i*7 + round*3) % len(inside)
			err := clients[i%3].Do(t.Context(), strconv.Itoa(n), func(context.Context) error {
				defer inside[n].Add(-1)
				if inside[n].Add(1) > 1 {
					return errors.New("two holders at once")
				}
				time.Sleep(time.Millisecond)
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (s Store) insertLocks(t *testing.T, prefix string, n int, expires string) {
	t.Helper()
	rows := make([]string, n)
	for i := range rows {
		rows[i] = fmt.Sprintf("('%s%d', '%032x', 'exclusive', '%s 00:00:00', 64)", prefix, i, i, expires)
	}
	s.Exec(t, "INSERT INTO $t (name, claim_id, mode, expires, token) VALUES "+strings.Join(rows, ", "))
}

func errorOf[T any](_ T, err error) error { return err }

func wantNone(rows []string) error {
	if len(rows) > 0 {
		return fmt.Errorf("%d rows are left, such as %q", len(rows), rows[0])
	}
	return nil
}

func wantRows(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got the rows %q, want %q", got, want)
	}
}

func wantAbove(t *testing.T, earlier, token int64) int64 {
	t.Helper()
	if token <= earlier {
		t.Fatalf("the token %d came after %d", token, earlier)
	}
	return token
}
