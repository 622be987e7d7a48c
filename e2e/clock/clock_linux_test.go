package clock

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/dibs/dibs"
	_ "github.com/dibs/dibs/backend/pglock"
	_ "github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// skewed starts a server whose clock is off by this many seconds.
func skewed(t *testing.T, seconds string, start func() (url string)) string {
	dir := rig.Dir(t)
	library := filepath.Join(dir, "skew.so")
	rig.Run(t, rig.Spec{Path: rig.Need(t, "cc"), Args: []string{"-shared", "-fPIC", "-DOFFSET=" + seconds, "-o", library, "testdata/skew.c"}})
	if err := os.Chmod(dir, 0o755); err != nil { // the server may run as another user
		t.Fatal(err)
	}
	t.Setenv("LD_PRELOAD", library)
	defer func() { _ = os.Unsetenv("LD_PRELOAD") }()
	return start()
}

const deaf = driver.NopListener("00000000000000af")

func TestAnOffsetIsReportedAndChangesNoGuarantee(t *testing.T) {
	for name, url := range map[string]string{
		"redis, a day ahead":     skewed(t, "86400", func() string { return redisrig.Start(t).URL() }),
		"postgres, a day behind": skewed(t, "-86400", func() string { return pgrig.Start(t).URL() }),
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
			defer cancel()
			store, err := driver.Open(ctx, url, deaf, driver.OpenOptions{})
			if err != nil {
				t.Fatal(err)
			}
			defer store.Close()
			findings := store.Diagnose(ctx)
			if !slices.ContainsFunc(findings, func(f driver.Finding) bool { return f.Check == "clock" && f.Verdict == driver.Warning }) {
				t.Errorf("doctor finds %+v", findings)
			}

			locks, err := dibs.Open(ctx, url)
			if err != nil {
				t.Fatal(err)
			}
			defer locks.Close()
			first, err := locks.Acquire(ctx, "n", dibs.WithTTL(2*time.Second), dibs.WithoutRenewal())
			if err != nil {
				t.Fatal(err)
			}
			validUntil := first.ValidUntil()
			if err := locks.Do(ctx, "n", func(ctx context.Context) error {
				if time.Now().Before(validUntil) || dibs.FromContext(ctx, "n").Token() <= first.Token() {
					return errors.New("granted early, or with a token that did not rise")
				}
				return nil
			}); err != nil {
				t.Fatal(err)
			}
		})
	}
}
