package redlock_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redlock"
	"github.com/dibs/dibs/internal/testkit/rig"
)

func TestABadURLIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	s := &set{T: t}
	a, b, c := rig.Addr(rig.FreePort(t)), rig.Addr(rig.FreePort(t)), rig.Addr(rig.FreePort(t))
	three := a + "," + b + "," + c
	for rest, cause := range map[string]string{
		"":                            "at least 3",
		a + "," + b:                   "redis://",
		a + "," + b + "," + a:         a + " is listed twice",
		three + "/x":                  "database number",
		three + "?node_timeout=50":    "unit",
		three + "?node_timeout=1m":    "1ms to 1s",
		three + "?node_timout=50ms":   "node_timout",
		three + "?prefix={":           "hash tag",
		strings.Repeat(a+",", 16) + b: "at most 15",
	} {
		_, err := dibs.Open(ctx, "redlock://"+rest)
		s.wantErr(err, dibs.ErrInvalid, cause)
	}
	_, err := dibs.Open(ctx, "redlock://"+three)
	s.wantErr(err, dibs.ErrUnavailable, a, b, c)
}

func TestTheURLTakesCredentialsTLSAndADatabase(t *testing.T) {
	t.Parallel()
	s := &set{T: t}
	cert, key := rig.Certificate(t, rig.Dir(t))
	var addrs []string
	var last *set
	for range 3 {
		port := rig.FreePort(t)
		last = startSet(t, 1, "--tls-port", strconv.Itoa(port), "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no",
			"--user", "app", "on", ">p@ss", "~*", "&*", "+@all")
		addrs = append(addrs, rig.Addr(port))
	}
	rest := "@" + strings.Join(addrs, ",") + "/3?prefix=app:&node_timeout=200ms&tls_ca=" + cert
	s.acquire(s.open("redlock://app:p%40ss"+rest), "n")
	database := redis.NewClient(&redis.Options{Addr: last.servers[0].Addr, DB: 3})
	defer database.Close()
	s.until("the lock is in the database", func() bool { return database.Exists(ctx, "app:n").Val() == 1 })

	otherCA, _ := rig.Certificate(t, rig.Dir(t))
	for query, cure := range map[string]string{"": "add tls=on", "?tls_ca=" + otherCA: "tls_ca=FILE"} {
		_, err := dibs.Open(ctx, "redlock://"+strings.Join(addrs, ",")+query)
		s.wantErr(err, dibs.ErrUnavailable, cure)
	}

	_, err := dibs.Open(ctx, "redlock://app:hunter2"+rest)
	s.wantErr(err, dibs.ErrUnavailable, "WRONGPASS")
	if strings.Contains(err.Error(), "hunter2") {
		t.Fatalf("the password shows in %q", err)
	}
}

func TestTheSameServerUnderTwoNamesIsRefused(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"with INFO": nil, "without INFO": {"--rename-command", "INFO", ""}} {
		t.Run(name, func(t *testing.T) {
			s := startSet(t, 2, args...)
			alias := rig.NewProxy(t, s.servers[0].Addr).Addr
			locks, err := dibs.Open(ctx, s.url(append(s.addrs(), alias))+"&node_timeout=1s")
			if err == nil { // without INFO, two first calls may each have begun an incarnation
				err = errors.Join(s.try(locks, "n"), locks.Close())
			}
			s.wantErr(err, dibs.ErrInvalid, s.servers[0].Addr, alias, "same server")
		})
	}
}

func TestNewRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	s := startSet(t, 2)
	try := func(nodes ...redis.UniversalClient) error {
		locks := dibs.New(redlock.New(nodes))
		defer locks.Close()
		return s.try(locks, "n")
	}
	s.wantErr(try(s.admins[0], s.admins[1], nil), dibs.ErrInvalid, "nil")
	s.wantErr(try(s.admins[0], s.admins[1], s.admins[0]), dibs.ErrInvalid, "twice")
	otherDatabase := redis.NewClient(&redis.Options{Addr: rig.NewProxy(t, s.servers[0].Addr).Addr, DB: 1})
	defer otherDatabase.Close()
	s.wantErr(try(s.admins[0], s.admins[1], otherDatabase), dibs.ErrInvalid, "same server")
}
