package sqltest

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/peek"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// shortTTL is as short as a loaded machine can be trusted to renew.
const shortTTL = 4 * time.Second

// holdMany takes n locks, of which every fourth is shared.
func holdMany(t *testing.T, client *dibs.Client, n int) []*dibs.Lease {
	leases := make([]*dibs.Lease, n)
	Together(t, n, func(i int) (err error) {
		mode := dibs.WithExclusive()
		if i%4 == 3 {
			mode = dibs.WithShared()
		}
		leases[i], err = client.Acquire(t.Context(), "held"+strconv.Itoa(i), mode, dibs.WithTTL(shortTTL))
		return err
	})
	t.Cleanup(func() {
		Together(t, n, func(i int) error {
			_ = leases[i].Release(context.Background())
			return nil
		})
	})
	return leases
}

func wantValid(t *testing.T, leases []*dibs.Lease) {
	t.Helper()
	for _, lease := range leases {
		Must(t, context.Cause(lease.Context()))
	}
}

// LockedRow checks that a transaction which keeps one lock's row costs at most that
// lease, and holds up no call on another name (G10).
func LockedRow(t *testing.T, newStore NewStore) {
	for name, c := range map[string]struct {
		victim    int
		statement string
	}{
		"locked":        {0, "SELECT * FROM $t WHERE name = 'held0' FOR UPDATE"},
		"deleted":       {0, "DELETE FROM $t WHERE name = 'held0'"},
		"claim deleted": {3, "DELETE FROM $t_claims WHERE claim_id = '$id'"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStore(t)
			client := s.Client(t)
			leases := holdMany(t, client, 20)
			victim := leases[c.victim]
			blocker, err := s.DB.Begin()
			Must(t, err)
			defer blocker.Rollback() //nolint:errcheck // the test is over
			_, err = blocker.Exec(strings.NewReplacer("$t", s.Table, "$id", peek.ID(victim)).Replace(c.statement))
			Must(t, err)

			// Calls on the victim's name keep arriving among the others.
			end := time.Now().Add(shortTTL + time.Second)
			Together(t, 8, func(i int) error {
				for round := 0; time.Now().Before(end); round++ {
					if i%2 == 0 {
						_ = client.Do(t.Context(), victim.Name(), Nothing, dibs.WithWait(0))
					} else if err := client.Do(t.Context(), fmt.Sprint("other", i, round/2), Nothing); err != nil {
						return err
					}
					time.Sleep(50 * time.Millisecond)
				}
				return nil
			})
			wantValid(t, append(leases[:c.victim:c.victim], leases[c.victim+1:]...))
			WantError(t, context.Cause(victim.Context()), dibs.ErrLost, victim.Name())
		})
	}
}

// FullPool checks that leases outlive a time in which the application has all of its
// pool's connections, and more of its work waits for one (G10), and that their holders
// can finish meanwhile. occupy takes a
// connection, calls taken, and keeps it until ctx ends.
func FullPool(t *testing.T, size int, backend dibs.Backend, occupy func(ctx context.Context, taken func())) {
	client := dibs.New(backend)
	t.Cleanup(func() { Must(t, client.Close()) })
	leases := holdMany(t, client, 8)
	running, finish, finished := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := client.Once(t.Context(), "key", time.Hour, func(ctx context.Context) ([]byte, error) {
			close(running)
			select {
			case <-finish:
			case <-ctx.Done():
			}
			return []byte("charged"), nil
		})
		finished <- err
	}()
	select {
	case <-running:
	case err := <-finished:
		t.Fatalf("Once did not run: %v", err)
	}

	ctx, stop := context.WithCancel(t.Context())
	var application sync.WaitGroup
	defer application.Wait()
	defer stop()
	taken := make(chan struct{}, 2*size)
	for range 2 * size {
		application.Go(func() { occupy(ctx, func() { taken <- struct{}{} }) })
	}
	for range size { // dibs keeps none of them
		select {
		case <-taken:
		case <-time.After(rig.Timeout):
			t.Fatal("the application does not get all its connections")
		}
	}
	outlived := time.After(shortTTL + time.Second)
	_, err := client.TryAcquire(t.Context(), "new")
	if err != nil { // a spare connection that goes back to the pool may serve it
		WantError(t, err, dibs.ErrUnavailable, "application's pool")
	}
	<-outlived
	wantValid(t, leases)

	close(finish)
	select {
	case err := <-finished:
		Must(t, err)
	case <-time.After(rig.Timeout):
		t.Fatal("Once does not record its result while the pool is full")
	}
	if result, _, err := client.Recall(t.Context(), "key"); string(result.Value) != "charged" {
		t.Fatalf("the record is %q: %v", result.Value, err)
	}
	ticket, err := leases[0].Detach(t.Context(), time.Hour)
	Must(t, err)
	Must(t, errors.Join(client.ReleaseTicket(t.Context(), ticket), leases[1].Release(t.Context()), leases[3].Release(t.Context())))
}

// FullDB is FullPool for a backend on db.
func FullDB(t *testing.T, db *sql.DB, size int, backend dibs.Backend) {
	db.SetMaxOpenConns(size)
	FullPool(t, size, backend, func(ctx context.Context, taken func()) {
		if conn, err := db.Conn(ctx); err == nil {
			defer conn.Close()
			taken()
			<-ctx.Done()
		}
	})
	rig.Eventually(t, "the pool has its limit", func() error {
		if stats := db.Stats(); stats.MaxOpenConnections != size || stats.OpenConnections > size {
			return fmt.Errorf("%+v", stats)
		}
		return nil
	})
}

func floodOfOnce(t *testing.T, s Store) {
	client := s.Client(t)
	leases := holdMany(t, client, 50)
	flood, stop := context.WithTimeout(t.Context(), shortTTL+time.Second)
	defer stop()
	Together(t, 1000, func(i int) error {
		// Whether these get through in time depends on the machine.
		for round := 0; flood.Err() == nil; round++ {
			_, _ = client.Once(flood, fmt.Sprint(i, "-", round), time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
		}
		return nil
	})
	wantValid(t, leases)
}

func batchedRecords(t *testing.T, s Store) {
	p := Attach(t, s.Backend(t, Direct))
	reqs := make([]driver.Request, 30)
	for i := range reqs {
		reqs[i] = p.Request(strconv.Itoa(i/2), driver.Exclusive)
		if i%4 == 0 { // half the names have a holder
			p.Ask(reqs[i], true)
		}
	}
	Together(t, len(reqs), func(i int) error {
		recorded, err := p.Record(t.Context(), reqs[i], []byte(reqs[i].ID), time.Hour)
		if err == nil && recorded != (i%4 == 0) {
			return fmt.Errorf("claim %d got recorded=%v", i, recorded)
		}
		return err
	})
	Together(t, len(reqs), func(i int) error {
		var want []byte
		if i%4 < 2 {
			want = []byte(reqs[i-i%4].ID)
		}
		record, err := p.Recall(t.Context(), reqs[i].Name)
		value := record.Value
		if !bytes.Equal(value, want) {
			return errors.Join(err, fmt.Errorf("the record %s is %q, want %q", reqs[i].Name, value, want))
		}
		clear(value) // it is the caller's own
		return err
	})
}

// batchedReplacements has many holders of one lock replace its record at once.
func batchedReplacements(t *testing.T, s Store) {
	p := Attach(t, s.Backend(t, Direct))
	reqs := make([]driver.Request, 20)
	for i := range reqs {
		reqs[i] = p.Claim("n", driver.Shared, true)
		reqs[i].Replaces = true
	}
	Together(t, len(reqs), func(i int) error {
		recorded, err := p.Record(t.Context(), reqs[i], []byte("same"), time.Hour)
		if err == nil && !recorded {
			return fmt.Errorf("claim %d did not replace the record", i)
		}
		return err
	})
}
