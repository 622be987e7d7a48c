package redislock_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// loadFormat1 runs the commands of the sample, which every release has to read.
func loadFormat1(t *testing.T) (*redis.Client, session) {
	server := redisrig.Start(t)
	admin := connect(t, server.Addr)
	text, err := os.ReadFile("testdata/format1.json")
	var commands [][]any
	if err = errors.Join(err, json.Unmarshal(text, &commands)); err != nil {
		t.Fatal(err)
	}
	for _, command := range commands {
		if err := admin.Do(t.Context(), command...).Err(); err != nil {
			t.Fatal(err)
		}
	}
	return admin, openSession(t, server.URL())
}

func receipt(context.Context) ([]byte, error) { return []byte("receipt 7"), nil }

func TestFormat1IsReadWhole(t *testing.T) {
	t.Parallel()
	_, locks := loadFormat1(t)
	job := locks.status("job")
	got := slices.Concat(job.Holders, job.Waiters, locks.status("pool").Holders)
	for i := range got {
		got[i].Age, got[i].Remaining = 0, 0
	}
	want := []dibs.Claim{
		{ID: "00000000000000aa00000000000000a1", Mode: dibs.Exclusive, Token: 1767225600000000 << 6, Host: "web-1", PID: 41, Label: "nightly report"},
		{ID: "00000000000000bb00000000000000b1", Mode: dibs.Shared, Host: "web-2", PID: 42},
		{ID: "00000000000000cc00000000000000c1", Mode: dibs.Permit, Limit: 2, Host: "web-3", PID: 43},
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %+v", got)
	}
	if broken, err := locks.Break(t.Context(), "job", want[0].ID); !broken || locks.status("job").Holders[0].ID != want[1].ID {
		t.Fatalf("the waiter did not get the lock: %v", err)
	}
	locks.hold("pool", dibs.WithLimit(9), dibs.WithWait(0))
	if _, err := locks.TryAcquire(t.Context(), "pool", dibs.WithLimit(9)); !errors.Is(err, dibs.ErrBusy) {
		t.Fatalf("a third permit gives %v", err)
	}
	if result, err := locks.Once(t.Context(), "charge", time.Hour, receipt); !result.Replayed || string(result.Value) != "receipt 7" {
		t.Fatalf("got %+v, %v", result, err)
	}
	if token := locks.cycle("new"); token != 4102444800000001<<6 {
		t.Fatalf("the next token is %d", token)
	}
}

var varying = regexp.MustCompile(`[0-9a-f]{32}|"host":"[^"]*"|\b[1-9]\d{2,}\b|"pid":\d+|e\+\d+`)

// shapes lists all keys and their contents, without IDs, times and owners.
func shapes(t *testing.T, admin *redis.Client) (lines []string) {
	ctx := t.Context()
	for _, key := range admin.Keys(ctx, "*").Val() {
		if key == markKey { // it has a sample of its own
			continue
		}
		content := []byte(admin.Get(ctx, key).Val())
		for id, claim := range admin.HGetAll(ctx, key).Val() {
			content = fmt.Appendf(content, "%s %s", id, claim)
		}
		for _, member := range admin.ZRangeWithScores(ctx, key, 0, -1).Val() {
			content = fmt.Appendf(content, "%s %.0f", member.Member, member.Score)
		}
		lines = append(lines, fmt.Sprintf("%q %q", key, varying.ReplaceAllString(string(content), "#")))
	}
	slices.Sort(lines)
	return lines
}

func TestWhatIsWrittenIsFormat1(t *testing.T) {
	t.Parallel()
	admin, locks := loadFormat1(t)
	want := shapes(t, admin)
	admin.FlushAll(t.Context())

	locks.hold("job", dibs.WithLabel("nightly report"))
	locks.queue("job", dibs.WithShared())
	locks.hold("pool", dibs.WithLimit(2))
	if _, err := locks.Once(t.Context(), "charge", time.Hour, receipt); err != nil {
		t.Fatal(err)
	}
	if got := shapes(t, admin); !slices.Equal(got, want) {
		t.Fatalf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

const markKey = "lock:\x1fmark"

func TestTheMarkAndTheNoteOnEvictionsAreFormat1(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("testdata/recovery1.json")
	var samples map[string]string
	must(t, errors.Join(err, json.Unmarshal(text, &samples)))
	names := regexp.MustCompile(`[0-9a-f]{16,}|\b\d{2,}\b`)
	for key, sample := range samples {
		server := redisrig.Start(t, "--maxmemory-policy", "volatile-lru")
		store := openDriver(t, server.URL())
		server.Must("SET", key, sample)
		wantRecovery(t, store, "n") // until the year 2100

		server.Must("FLUSHALL")
		server.Must("SET", "cached", "", "EX", "600")
		evictAll(server)
		must(t, openDriver(t, server.URL()).CheckIncarnation(t.Context()))
		got, want := strings.Fields(server.Must("GET", key)[0]), strings.Fields(sample)
		if got[0] != want[0] || len(got) != len(want) || names.ReplaceAllString(got[len(got)-1], "#") != names.ReplaceAllString(want[len(want)-1], "#") {
			t.Errorf("got %q, want the shape of %q", got, want)
		}
	}
}

func TestANewerFormatIsRefusedByNameAndLeftAlone(t *testing.T) {
	t.Parallel()
	admin, locks := loadFormat1(t)
	ctx := t.Context()
	admin.Set(ctx, "lock:new", "dibs2 unknown", 0)
	admin.Set(ctx, admin.Keys(ctx, "*record*").Val()[0], "dibs2 unknown", 0)
	admin.HSet(ctx, admin.Keys(ctx, "*claims:job").Val()[0], "00000000000000bb00000000000000b1", "dibs2 unknown")
	admin.Del(ctx, "lock:job")
	before := shapes(t, admin)

	_, held := locks.Acquire(ctx, "new")
	_, waitedFor := locks.Acquire(ctx, "job")
	_, inspected := locks.Inspect(ctx, "new")
	_, recorded := locks.Once(ctx, "charge", time.Hour, receipt)
	for _, err := range []error{held, waitedFor, inspected, recorded} {
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "format 2") {
			t.Errorf("got %v", err)
		}
	}
	if after := shapes(t, admin); !slices.Equal(after, before) {
		t.Fatalf("the store now has\n%s", strings.Join(after, "\n"))
	}
}
