package sqltest

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// SameLocks checks that each of urls leads to the locks at url.
func SameLocks(t *testing.T, url string, urls ...string) {
	t.Helper()
	lease := Hold(t, Open(t, url), "same", dibs.WithTTL(time.Hour))
	for _, other := range urls {
		client, err := dibs.Open(t.Context(), other)
		if err != nil {
			t.Errorf("%s: %v", other, err)
			continue
		}
		if status, err := client.Inspect(t.Context(), "same"); len(status.Holders) != 1 {
			t.Errorf("%s does not lead to the lock: %v", other, err)
		}
		Must(t, client.Close())
	}
	Must(t, lease.Release(t.Context()))
}

// ConnectSlowly checks that param, a long connect timeout, outwaits a server at addr
// that first answers after more than CallTimeout, and that nothing else does.
func ConnectSlowly(t *testing.T, url, addr, param string) {
	proxy := rig.NewProxy(t, addr)
	url = strings.Replace(url, addr, proxy.Addr, 1)
	proxy.BlackHole()
	var waking sync.WaitGroup
	defer waking.Wait()
	waking.Go(func() {
		defer proxy.Heal()
		if _, err := dibs.Open(t.Context(), url); err == nil || !strings.Contains(err.Error(), "in time") {
			t.Errorf("without the parameter, a silent server gave %v", err)
		}
		time.Sleep(driver.CallTimeout / 2)
	})
	Token(t, Open(t, url+"?"+param), "slow")
}

// ReadingMakesNothing checks that reading a store that dibs never used leaves it so.
func ReadingMakesNothing(t *testing.T, s Store) {
	client := s.Client(t)
	if status, err := client.Inspect(t.Context(), "n"); err != nil || status.Name != "n" || len(status.Holders) > 0 {
		t.Fatalf("got %+v, %v", status, err)
	}
	for status, err := range client.List(t.Context(), "") {
		t.Fatalf("listed %+v, %v", status, err)
	}
	if _, err := s.DB.Exec("SELECT * FROM " + s.Table); err == nil {
		t.Fatal("the tables were made")
	}
	Hold(t, s.Client(t), "n")
	if status, err := client.Inspect(t.Context(), "n"); len(status.Holders) != 1 {
		t.Fatalf("once the store was used, got %+v, %v", status, err)
	}
}
