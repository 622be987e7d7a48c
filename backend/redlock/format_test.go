package redlock_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
)

// sample returns the commands that store format 1 on a node.
func (s *set) sample(node int) (commands [][]string) {
	text, err := os.ReadFile("testdata/format1.json")
	s.must(err)
	own := strings.NewReplacer("NODE", fmt.Sprintf("%016d", node), "RUN", s.servers[node].Info("run_id"))
	s.must(json.Unmarshal([]byte(own.Replace(string(text))), &commands))
	return commands
}

func TestFormat1IsReadWhole(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	for node, server := range s.servers {
		for _, command := range s.sample(node) {
			server.Must(command...)
		}
	}
	locks := s.client()
	var claims []string
	for _, name := range []string{"exclusive", "shared"} {
		status, err := locks.Inspect(ctx, name)
		s.must(err)
		for _, c := range append(status.Holders, status.Waiters...) {
			claims = append(claims, fmt.Sprintln(c.ID[:1], c.Mode, c.Token>>driver.TurnBits, c.Host, c.PID, c.Remaining > 0))
		}
		s.wantErr(s.try(locks, name), dibs.ErrBusy)
	}
	if got := strings.Join(claims, ""); got != "a exclusive 5000000000000001 h 1 true\nb shared 0 h 1 true\nc shared 0 h 1 true\n" {
		t.Fatalf("the claims are:\n%s", got)
	}
	s.wantOnce(locks, "again", "paid")
	if token := s.acquire(locks, "new").Token() >> driver.TurnBits; token <= 5000000000000000 {
		t.Fatalf("the token %d is not above the floor", token)
	}
}

func TestWhatIsWrittenMatchesFormat1(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.found()
	d, listener := s.driver(s.addrs()...)
	ask := func(name string, mode driver.Mode, letter string) driver.Request {
		req := listener.request(name)
		req.ID, req.Mode = strings.Repeat(letter, driver.IDLength), mode
		_, err := d.Acquire(ctx, req)
		s.must(err)
		return req
	}
	ask("exclusive", driver.Exclusive, "a")
	ask("exclusive", driver.Shared, "b")
	ask("shared", driver.Shared, "c")
	_, err := d.Record(ctx, ask(driver.OnceName("k"), driver.Exclusive, "d"), []byte("\x01paid"), time.Hour)
	s.must(err)

	// Times, tokens and the names of incarnations differ from run to run.
	varying := regexp.MustCompile(`\b([0-9a-f]{40}|[0-9a-f]{16}(,[0-9a-f]{16})*|\d{13})\b`)
	shape := func(text string) string { return varying.ReplaceAllString(text, "#") }
	admin := s.admins[0]
	for _, c := range s.sample(0) {
		want := c[len(c)-1]
		read := func() string { return admin.HGet(ctx, c[1], c[2]).Val() }
		switch c[0] {
		case "SET":
			want, read = c[2], func() string { return admin.Get(ctx, c[1]).Val() }
		case "ZADD":
			want, read = c[2], func() string { return fmt.Sprintf("%.0f", admin.ZScore(ctx, c[1], c[3]).Val()) }
		case "HSET":
			want = strings.Replace(c[3], " 5000000000000000 ", " 0 ", 1) // new nodes have no floor
			if c[2] == "standing" {
				want += ",new"
			}
		}
		s.until(fmt.Sprintf("%q holds the like of %q", c[1], want), func() bool { return shape(read()) == shape(want) })
	}
}

func TestANewerFormatIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	locks := s.found()
	for _, server := range s.servers {
		server.Must("SET", "lock:n", "dibs2 lock")
		server.Must("SET", s.companion("result", driver.OnceName("k")), "dibs2 result")
	}
	s.wantErr(s.try(locks, "n"), errors.ErrUnsupported, "format 2")
	_, err := locks.Inspect(ctx, "n")
	s.wantErr(err, errors.ErrUnsupported, "format 2")
	d, _ := s.driver(s.addrs()...)
	_, err = d.Recall(ctx, driver.OnceName("k"))
	s.wantErr(err, errors.ErrUnsupported, "format 2")

	for _, server := range s.servers {
		server.Must("HSET", s.nodeKey(), "standing", "dibs2 node")
		server.Must("SCRIPT", "FLUSH")
	}
	_, err = dibs.Open(ctx, s.url(s.addrs()))
	s.wantErr(err, errors.ErrUnsupported, "format 2")
	if lock, standing := s.admins[0].Get(ctx, "lock:n").Val(), s.standing(0); lock != "dibs2 lock" || standing != "dibs2 node" {
		t.Fatalf("they became %q and %q", lock, standing)
	}
}
