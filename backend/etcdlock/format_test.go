package etcdlock_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

const under = etcdrig.Prefix + "/"

// sampleKey is one of a file in testdata, which lists them in the order of their making.
type sampleKey struct{ Key, Value string }

func readSample(t *testing.T, file string) (sample []sampleKey) {
	text, err := os.ReadFile("testdata/" + file)
	must(t, err)
	must(t, json.Unmarshal(text, &sample))
	return sample
}

func storeSample(t *testing.T, raw *clientv3.Client, file string) {
	lease, err := raw.Grant(t.Context(), 3600)
	must(t, err)
	for _, kv := range readSample(t, file) {
		must(t, errOf(raw.Put(t.Context(), under+kv.Key, kv.Value, clientv3.WithLease(lease.ID))))
	}
}

func sampleID(letter string) string { return "0123456789abcdef" + strings.Repeat(letter, 16) }

func TestFormat1StaysReadable(t *testing.T) {
	server, raw := setUp(t)
	storeSample(t, raw, "format1.json")
	locks := open(t, server.URL())
	if names := listed(t, locks); !slices.Equal(names, []string{"stock:42/eu"}) {
		t.Errorf("%q are listed", names)
	}
	status, err := locks.Inspect(t.Context(), "stock:42/eu")
	must(t, err)
	got := slices.Concat(status.Holders, status.Waiters)
	for i := range got {
		got[i].Age, got[i].Remaining = 0, 0
	}
	want := []dibs.Claim{
		{ID: sampleID("a"), Mode: dibs.Exclusive, Token: 2 << driver.TurnBits, Host: "web-1", PID: 4242, Label: "restock"},
		{ID: sampleID("b"), Mode: dibs.Shared, Host: "web-2", PID: 7},
		{ID: sampleID("c"), Mode: dibs.Permit, Limit: 3, Host: "web-3", PID: 8},
	}
	if len(status.Holders) != 1 || !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", status, want)
	}

	never := func(context.Context) ([]byte, error) { return nil, errors.New("it ran") }
	if result, err := locks.Once(t.Context(), "report:2026-01-31", time.Hour, never); err != nil || string(result.Value) != "sent" {
		t.Errorf("the record gives %+v, %v", result, err)
	}
	wantErr(t, errOf(locks.Once(t.Context(), "report:2026-02-01", time.Hour, never, dibs.WithWait(0))), dibs.ErrBusy)

	d, _ := openDriver(t, server.URL())
	late := request("free")
	late.ID = sampleID("f")
	if reply, err := d.Acquire(t.Context(), late); err != nil || reply.Granted {
		t.Errorf("a claim with a tombstone gets %+v, %v", reply, err)
	}
}

func TestFormat1IsWhatIsWritten(t *testing.T) {
	server, raw := setUp(t)
	d, _ := openDriver(t, server.URL())
	claim := func(name, letter string, mode driver.Mode, limit int, owner driver.Owner) driver.Request {
		req := driver.Request{Name: name, ID: sampleID(letter), Mode: mode, Limit: limit, Owner: owner, TTL: time.Hour, Wait: true}
		must(t, errOf(d.Acquire(t.Context(), req)))
		return req
	}
	sample := readSample(t, "format1.json")
	claim("stock:42/eu", "a", driver.Exclusive, 0, driver.Owner{Host: "web-1", PID: 4242, Label: "restock"})
	claim("stock:42/eu", "b", driver.Shared, 0, driver.Owner{Host: "web-2", PID: 7})
	claim("stock:42/eu", "c", driver.Permit, 3, driver.Owner{Host: "web-3", PID: 8})
	claim(driver.OnceName("report:2026-02-01"), "d", driver.Exclusive, 0, driver.Owner{Host: "cron-1", PID: 9})
	runner := claim(driver.OnceName("report:2026-01-31"), "e", driver.Exclusive, 0, driver.Owner{})
	_, result, _ := strings.Cut(sample[4].Value, "\n")
	must(t, errOf(d.Record(t.Context(), runner, []byte(result), time.Hour)))
	must(t, errOf(d.Release(t.Context(), runner)))
	runner.ID, runner.InDoubt = sampleID("f"), true
	must(t, errOf(d.Release(t.Context(), runner)))

	stored, err := raw.Get(t.Context(), "", clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))
	must(t, err)
	times := regexp.MustCompile(`:( *)\d{13},`)
	optional := regexp.MustCompile(`,"term":\d+,"until":\d{13}}\n`) // in a record's header
	var got []sampleKey
	for _, kv := range stored.Kvs {
		value := optional.ReplaceAllString(string(kv.Value), "}\n")
		got = append(got, sampleKey{strings.TrimPrefix(string(kv.Key), under), times.ReplaceAllString(value, ":${1}TIME,")})
	}
	for i := range sample {
		sample[i].Value = times.ReplaceAllString(sample[i].Value, ":${1}TIME,")
	}
	if !slices.Equal(got, sample) {
		t.Fatalf("got %q, want %q", got, sample)
	}
}

func TestFormat1TicketsStayReadable(t *testing.T) {
	server, raw := setUp(t)
	storeSample(t, raw, "tickets1.json")
	locks := open(t, server.URL())
	for name, want := range map[string]dibs.Claim{
		"detached": {ID: sampleID("b"), Mode: dibs.Permit, Limit: 3, Host: "web-1", PID: 4242, Label: "reboot"},
		"resumed":  {ID: sampleID("d"), Mode: dibs.Exclusive, Token: 257, Host: "web-2", PID: 7},
	} {
		got := holderOf(t, locks, name)
		got.Age, got.Remaining = 0, 0
		if got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestFormat1TicketsAreWhatIsWritten(t *testing.T) {
	server, raw := setUp(t)
	d, _ := openDriver(t, server.URL())
	transfer := func(req driver.Request, letter string, takeOver bool) {
		must(t, errOf(d.Acquire(t.Context(), req)))
		change := driver.Transfer{Request: req, From: req.ID, TakeOver: takeOver}
		change.ID, change.Owner = sampleID(letter), driver.Owner{Host: "web-2", PID: 7}
		must(t, errOf(d.Transfer(t.Context(), change)))
	}
	owner := driver.Owner{Host: "web-1", PID: 4242, Label: "reboot"}
	transfer(driver.Request{Name: "detached", ID: sampleID("a"), Mode: driver.Permit, Limit: 3, Owner: owner, TTL: time.Hour}, "b", false)
	transfer(driver.Request{Name: "resumed", ID: sampleID("c"), Mode: driver.Exclusive, Owner: owner, TTL: time.Hour}, "d", true)

	stored, err := raw.Get(t.Context(), "", clientv3.WithPrefix())
	must(t, err)
	varying := regexp.MustCompile(`\d{13},|"term":\d+`)
	same := func(kv *mvccpb.KeyValue, want sampleKey) bool {
		return string(kv.Key) == under+want.Key && varying.ReplaceAllString(string(kv.Value), "N") == varying.ReplaceAllString(want.Value, "N")
	}
	if sample := readSample(t, "tickets1.json"); !slices.EqualFunc(stored.Kvs, sample, same) {
		t.Fatalf("got %v, want %q", stored.Kvs, sample)
	}
}

func TestALaterFormatIsRespected(t *testing.T) {
	server, raw := setUp(t)
	locks := open(t, server.URL())
	must(t, errOf(raw.Put(t.Context(), under+"n/dibs2-s-"+sampleID("a"), "")))
	wantBusy(t, locks, "n", dibs.WithShared())
	must(t, errOf(raw.Put(t.Context(), under+"\x1erecord/\x1eonce:k", `{"format":2}`)))
	_, _, err := locks.Recall(t.Context(), "k")
	wantErr(t, err, errors.ErrUnsupported, "format 2", "upgrade dibs")
}
