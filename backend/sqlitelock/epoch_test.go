//go:build unix

package sqlitelock

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

func TestG11_ADeletedOrReplacedFileLosesItsLeases(t *testing.T) {
	t.Parallel()
	// Another process does it, since closing the file in this one would drop its locks.
	for _, script := range []string{
		"rm locks.db*",
		"rm locks.db",
		"rm locks.db-wal locks.db-shm",
		"mkdir old && mv locks.db* old && cp old/locks.db old/locks.db-wal .",
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			url := urlOf(filepath.Join(dir, "locks.db"))
			client := sqltest.Open(t, url, dibs.WithTTL(time.Hour))
			renewed, released := sqltest.Hold(t, client, "renewed"), sqltest.Hold(t, client, "released")
			damage := exec.Command("sh", "-c", script)
			damage.Dir = dir
			sqltest.Must(t, damage.Run())

			sqltest.WantError(t, renewed.Extend(t.Context()), dibs.ErrLost, "deleted")
			sqltest.WantError(t, released.Release(t.Context()), dibs.ErrLost, "deleted")

			// The client goes on in the new file, with other processes.
			lease := sqltest.Hold(t, client, "n")
			sqltest.Must(t, lease.Extend(t.Context()))
			rival := exec.Command(os.Args[0])
			rival.Env = append(os.Environ(), "DIBS_TEST_COUNT_IN="+dir)
			sqltest.Must(t, rival.Start())
			rig.Eventually(t, "the rival waits", func() error {
				status, err := client.Inspect(t.Context(), "n")
				if err == nil && len(status.Waiters) == 0 {
					return errors.New("nobody waits")
				}
				return err
			})
			sqltest.Must(t, lease.Release(t.Context()))
			sqltest.Must(t, rival.Wait())
		})
	}
}

func TestG9_NothingIsKeptOfALeaseThatHasEnded(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "locks.db")
	var store *fileStore
	client := dibs.New(driver.NewBackend(func(l driver.Listener) (driver.Driver, error) {
		opened, err := open(t.Context(), urlOf(path), l, driver.OpenOptions{})
		store, _ = opened.(*fileStore)
		return opened, err
	}), dibs.WithTTL(time.Hour))
	defer client.Close()
	other := sqltest.Open(t, urlOf(path))

	ticket, err := sqltest.Hold(t, client, "n").Detach(t.Context(), time.Hour)
	sqltest.Must(t, err)
	resumed, err := client.Resume(t.Context(), ticket)
	sqltest.Must(t, err)
	ticket, err = resumed.Detach(t.Context(), time.Hour)
	sqltest.Must(t, errors.Join(err, other.ReleaseTicket(t.Context(), ticket)))

	// A copy of the file has these two, but a rival may have had their locks.
	renewed, detached := sqltest.Hold(t, client, "renewed"), sqltest.Hold(t, client, "detached")
	damage := exec.Command("sh", "-c", "mkdir old && mv locks.db* old && cp old/locks.db old/locks.db-wal .")
	damage.Dir = filepath.Dir(path)
	sqltest.Must(t, errors.Join(other.Close(), damage.Run()))
	sqltest.WantError(t, renewed.Extend(t.Context()), dibs.ErrLost, "deleted")
	_, err = detached.Detach(t.Context(), time.Hour)
	sqltest.WantError(t, err, dibs.ErrLost, "deleted")

	sqltest.Must(t, client.Close())
	if len(store.epochs) > 0 {
		t.Errorf("the store remembers %d claims", len(store.epochs))
	}
}
