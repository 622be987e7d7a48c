package sqltest

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Published checks that a file in docs/backends is the schema.
func Published(t *testing.T, file, schema string) {
	if text, err := os.ReadFile("../../docs/backends/" + file); string(text) != schema {
		t.Fatalf("%s is not today's schema (%v)", file, err)
	}
}

// Format loads testdata/format1.sql, which is a schema, a comment and some rows,
// and checks that they are read whole, and that today's schema and the same claims
// give the same. newStore returns an empty database and the default table name.
func Format(t *testing.T, schema string, newStore func() Store) {
	sample, fresh := newStore(), newStore()
	text, err := os.ReadFile("testdata/format1.sql")
	Must(t, err)
	if sampleSchema, _, _ := strings.Cut(string(text), "-- Rows\n"); schema != sampleSchema {
		t.Fatalf("the schema differs from the sample's:\n%s", schema)
	}
	sample.Exec(t, strings.Split(strings.TrimSuffix(string(text), ";\n"), ";\n")...)

	reader, writer := Attach(t, sample.Backend(t, Direct)), Attach(t, fresh.Backend(t, Direct))
	claims := []driver.Request{
		{Name: "库存:42", Mode: driver.Exclusive},
		{Name: "库存:42", Mode: driver.Shared},
		{Name: "pool", Mode: driver.Permit, Limit: 1},
		{Name: "pool", Mode: driver.Exclusive},
	}
	for i := range claims {
		req := &claims[i]
		req.ID, req.TTL, req.Wait, req.Sent = fmt.Sprintf("%032x", i+1), time.Hour, true, int64(100+i)
		req.Owner = driver.Owner{Host: "web-1", PID: 40 + i, Label: "nightly"}
		writer.Ask(*req, i%2 == 0)

		status, err := reader.Inspect(t.Context(), req.Name)
		Must(t, err)
		if len(status.Holders) != 1 || len(status.Waiters) != 1 {
			t.Fatalf("the sample reads as %+v", status)
		}
		got := append(status.Holders, status.Waiters...)[i%2]
		want := driver.Entry{ID: req.ID, Mode: req.Mode, Limit: req.Limit, Owner: req.Owner, Age: got.Age, Remaining: got.Remaining}
		if i == 0 {
			want.Token = 1_000_000
		}
		since, expires := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), time.Date(2100, 1, 2, 3, 4, 5, 123_456_000, time.UTC)
		if got != want || got.Age+got.Remaining != expires.Sub(since) || (time.Since(since)-got.Age).Abs() > 10*time.Minute {
			t.Fatalf("the sample reads as %+v, want %+v", got, want)
		}
	}
	_, err = writer.Record(t.Context(), claims[0], []byte("\x01done"), time.Hour)
	Must(t, err)
	if record, err := reader.Recall(t.Context(), claims[0].Name); string(record.Value) != "\x01done" || err != nil {
		t.Fatalf("the sample's record reads as %q, %v", record.Value, err)
	}
	for _, query := range []string{
		"SELECT name, claim_id, mode, host, pid, label, token % 64, claims FROM $t ORDER BY name",
		"SELECT claim_id, name, mode, host, pid, label, permits, stamp, place FROM $t_claims ORDER BY claim_id",
		"SELECT name, claim_id, value FROM $t_records WHERE name NOT LIKE '_recovery'",
		"SELECT id, format FROM $t_meta",
	} {
		wantRows(t, fresh.Rows(t, query), sample.Rows(t, query)...)
	}
	wantAbove(t, farToken, Token(t, sample.Client(t), "new"))
}
