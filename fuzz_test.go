package dibs

import (
	"testing"
)

func FuzzARecordIsRefusedOrReadAsItsKind(f *testing.F) {
	f.Add(byte(recordValue), []byte("paid"))
	f.Add(byte(recordPeriod), []byte("2026-12-29T05:00:00.000000000Z"))
	f.Fuzz(func(t *testing.T, kind byte, rest []byte) {
		record := append([]byte{kind}, rest...)
		if result, err := resultOf("k", record); err == nil && string(result.Value) != string(rest) {
			t.Errorf("%q gives %q", record, result.Value)
		}
		if began, err := lastSuccess("k", record); err == nil && kind != recordPeriod {
			t.Errorf("%q gives a run at %v", record, began)
		}
	})
}
