package fleets

import (
	"context"
	"testing"

	"github.com/dibs/dibs"
	_ "github.com/dibs/dibs/backend/pglock"
	_ "github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

var stores = []struct {
	name  string
	start func(rig.T) (url, addr string)
}{
	{"redis", func(t rig.T) (string, string) {
		server := redisrig.Start(t)
		return server.URL(), server.Addr
	}},
	{"postgres", func(t rig.T) (string, string) {
		server := pgrig.Start(t, "max_connections=1000")
		return server.URL(), server.Addr
	}},
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, url string) *dibs.Client {
	locks, err := dibs.Open(context.Background(), url)
	must(t, err)
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}
