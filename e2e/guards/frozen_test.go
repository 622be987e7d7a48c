package guards

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	_ "github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/guard/redisguard"
	"github.com/dibs/dibs/guard/sqlguard"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

const depositVariable = "DIBS_TEST_DEPOSIT"

func TestMain(m *testing.M) {
	spec, isChild := os.LookupEnv(depositVariable)
	if !isChild {
		os.Exit(m.Run())
	}
	var d deposit
	if err := json.Unmarshal([]byte(spec), &d); err != nil {
		panic(err)
	}
	err := d.run(func() {
		fmt.Println("has read")
		for _, err := os.Stat("go on"); err != nil; _, err = os.Stat("go on") {
			time.Sleep(5 * time.Millisecond)
		}
	})
	fmt.Printf("%v\nlost: %t, stale: %t\n", err, errors.Is(err, dibs.ErrLost), errors.Is(err, sqlguard.ErrStale))
}

func TestAFrozenHolderWithDataInRedis(t *testing.T) {
	t.Parallel()
	frozenHolder(t, source{Driver: "redis", DSN: redisrig.Start(t).Addr})
}

// frozenHolder stops a process between its read and its write, until its lock has
// expired and another holder has made a deposit of its own.
func frozenHolder(t *testing.T, data source) {
	locks := redisrig.Start(t).URL()
	for name, c := range map[string]struct {
		guarded bool
		outcome string
		balance int
	}{
		"without a guard a frozen holder undoes its successor's write": {false, "lost: true, stale: false", 1},
		"G7 with a guard a frozen holder's write is refused":           {true, "lost: true, stale: true", 10},
	} {
		d := deposit{Locks: locks, Data: data, Account: fmt.Sprint("guarded_", c.guarded), Guarded: c.guarded, Amount: 1, TTL: time.Second}
		if data.Driver != "redis" {
			db := database{DB: data.open(t)}
			db.must(t, "CREATE TABLE "+d.Account+" (balance INTEGER)", "INSERT INTO "+d.Account+" VALUES (0)")
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec, _ := json.Marshal(d)
			self, err := os.Executable()
			check(t, err)
			dir := rig.Dir(t)
			child := rig.Start(t, rig.Spec{Path: self, Dir: dir, Env: []string{depositVariable + "=" + string(spec)}, Ready: func() error { return nil }})
			says := func(text string) {
				rig.Eventually(t, "the child says "+text, func() error {
					if log := child.Log(); !strings.Contains(log, text) {
						return errors.New(log)
					}
					return nil
				})
			}
			says("has read")
			child.Freeze()

			d.Amount, d.TTL = 10, rig.Timeout
			check(t, d.run(func() {}))
			check(t, os.WriteFile(filepath.Join(dir, "go on"), nil, 0o600))
			child.Thaw()
			says(c.outcome)

			d.Amount = 0
			check(t, d.run(func() {}))
			if d.found != c.balance {
				t.Errorf("the balance is %d, want %d", d.found, c.balance)
			}
		})
	}
}

// deposit reads a balance and writes it back larger, under a lock.
type deposit struct {
	Locks   string
	Data    source
	Account string
	Guarded bool
	Amount  int
	TTL     time.Duration

	found int
}

func (d *deposit) run(afterRead func()) error {
	// The work does not use the lease's context: a pause can come after any check of it.
	ctx := context.Background()
	locks, err := dibs.Open(ctx, d.Locks)
	if err != nil {
		return err
	}
	defer locks.Close()
	return locks.Do(ctx, d.Account, func(held context.Context) error {
		token := dibs.FromContext(held, d.Account).Token()
		if d.Data.Driver == "redis" {
			return d.inRedis(ctx, token, afterRead)
		}
		return d.inSQL(ctx, token, afterRead)
	}, dibs.WithTTL(d.TTL))
}

func (d *deposit) inRedis(ctx context.Context, token int64, afterRead func()) (err error) {
	rdb := redis.NewClient(&redis.Options{Addr: d.Data.DSN})
	defer rdb.Close()
	var fence redisguard.Fence
	if d.Guarded {
		if fence, err = redisguard.Stamp(ctx, rdb, d.Account, token); err != nil {
			return err
		}
	}
	d.found, err = rdb.Get(ctx, d.Account).Int()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	afterRead()
	write := func(p redis.Pipeliner) error { return p.Set(ctx, d.Account, d.found+d.Amount, 0).Err() }
	if d.Guarded {
		return redisguard.Commit(ctx, rdb, write, fence)
	}
	_, err = rdb.TxPipelined(ctx, write)
	return err
}

func (d *deposit) inSQL(ctx context.Context, token int64, afterRead func()) error {
	db, err := sql.Open(d.Data.Driver, d.Data.DSN)
	if err != nil {
		return err
	}
	defer db.Close()
	commit := (*sql.Tx).Commit
	if d.Guarded {
		guard, err := sqlguard.New(ctx, db, d.Data.Dialect)
		if err != nil {
			return err
		}
		fence, err := guard.Stamp(ctx, d.Account, token)
		if err != nil {
			return err
		}
		commit = func(tx *sql.Tx) error { return guard.Commit(ctx, tx, fence) }
	}
	if err := db.QueryRow("SELECT balance FROM " + d.Account).Scan(&d.found); err != nil {
		return err
	}
	afterRead()
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	if _, err := tx.Exec(fmt.Sprintf("UPDATE %s SET balance = %d", d.Account, d.found+d.Amount)); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return commit(tx)
}
