package sqlitelock

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

// It runs alone, since it replaces fileSystemOf.
func TestG11_ANetworkFileSystemIsRefused(t *testing.T) {
	defer func() { fileSystemOf = remoteFileSystem }()
	path := filepath.Join(t.TempDir(), "locks.db")
	fileSystemOf = func(string) (fileSystem, error) { return fileSystem{"NFS", true}, nil }
	sqltest.Refuse(t, errors.ErrUnsupported, map[string]string{urlOf(path): "is on NFS"})
	if _, err := os.Stat(path); err == nil {
		t.Error("the file was made")
	}
	own := dibs.New(New(openAsApplication(t, path+"2", "")))
	sqltest.WantError(t, own.Do(t.Context(), "n", sqltest.Nothing), errors.ErrUnsupported, "is on NFS")
	sqltest.Must(t, own.Close())

	fileSystemOf = func(string) (fileSystem, error) { return fileSystem{"FUSE", false}, nil }
	p := sqltest.OpenProbe(t, urlOf(path))
	p.WantFinding("filesystem", driver.Warning, "FUSE")
	sqltest.Must(t, p.Close())
}

func TestDiagnoseFindsWhatVoidsAGuarantee(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "locks.db")
	sound := sqltest.OpenProbe(t, urlOf(path))
	sound.WantFinding("filesystem", driver.OK, "locks.db")
	sound.WantFinding("durability", driver.OK, "")

	unsynced := openAsApplication(t, path, "_pragma=synchronous(NORMAL)")
	sqltest.Attach(t, New(unsynced)).WantFinding("durability", driver.Warning, "synchronous is 1")

	inMemory, err := sql.Open("sqlite", ":memory:")
	sqltest.Must(t, err)
	defer inMemory.Close()
	sqltest.Attach(t, New(inMemory)).WantFinding("filesystem", driver.Warning, "memory")
}
