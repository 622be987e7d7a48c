package driver

import (
	"os"
	"strings"
	"testing"
)

func TestAnAddressHasNoSecretAndTellsStoresApart(t *testing.T) {
	host, _ := os.Hostname()
	for url, want := range map[string]string{
		"redis://ann:pw@db:6379/2?prefix=a&sentinel_password=pw": "redis://db:6379/2?prefix=a",
		"postgres://db/app?table=b&password=pw&user=ann":         "postgres://db/app?table=b",
		"nats://pw@a:1,b:2/locks":                                "nats://a:1,b:2/locks",
		"redis://localhost":                                      "redis://localhost#HOST",
		"redis://[::1]:7000":                                     "redis://[::1]:7000#HOST",
		"sqlite:locks.db":                                        "sqlite:locks.db#HOST",
		"redis://:p?w@db":                                        "",
	} {
		if got := addressOf(url); got != strings.Replace(want, "HOST", host, 1) {
			t.Errorf("%s has the address %q, want %q", url, got, want)
		}
	}
}
