package sqltest

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// OneRoundTrip checks the cost of taking a new name, joining its queue and handing it on.
func OneRoundTrip(t *testing.T, s Store, addr string) {
	proxy := rig.NewProxy(t, addr)
	near, far := Attach(t, s.Backend(t, Direct)), Attach(t, s.Backend(t, func(string) string { return proxy.Addr }))
	fewest := map[string]int64{} // sweeps and polls add to some counts
	count := func(what string, call func()) {
		before := proxy.RoundTrips()
		call()
		if trips, known := int64(proxy.RoundTrips()-before), fewest[what]; known == 0 || trips < known {
			fewest[what] = trips
		}
	}
	for range 100 {
		var first, third driver.Request
		name := NewTable()
		count("a new name", func() { first = far.Claim(name, driver.Exclusive, true) })
		second := near.Claim(name, driver.Exclusive, false)
		third = far.Claim(name, driver.Exclusive, false)
		var fourth driver.Request
		count("joining", func() { fourth = far.Claim(name, driver.Exclusive, false) })
		far.Drop(third) // first, so that far has nobody to poll for
		far.Drop(fourth)
		count("a hand-off", func() { far.Drop(first) })
		near.Ask(second, true)
		near.Drop(second)
		if slices.Max(slices.Collect(maps.Values(fewest))) == 1 {
			return
		}
	}
	for what, trips := range fewest {
		if trips != 1 {
			t.Errorf("%s takes %d round trips", what, trips)
		}
	}
}

// manySharers has more holders than a transaction reads at first.
func manySharers(t *testing.T, s Store) {
	p := Attach(t, s.Backend(t, Direct))
	var readers []driver.Request
	for range 45 {
		readers = append(readers, p.Claim("n", driver.Shared, true))
	}
	writer := p.Claim("n", driver.Exclusive, false)
	if counts := s.Rows(t, "SELECT claims FROM $t WHERE name = 'n'"); counts[0] != "46" {
		t.Fatalf("the lock counts %s claims", counts[0])
	}
	successor := driver.Transfer{Request: readers[44], From: readers[44].ID}
	successor.ID = driver.NewID(p.ID())
	if reply, err := p.Transfer(t.Context(), successor); !reply.Granted {
		t.Fatalf("the transfer gave %+v, %v", reply, err)
	}
	s.Exec(t, "UPDATE $t_claims SET expires = '"+time.Unix(1e9, 0).UTC().Format("2006-01-02 15:04:05.000000")+"' WHERE place = 0 AND claim_id <> '"+successor.ID+"'")
	if missing, err := p.Release(t.Context(), readers[0]); !missing {
		t.Fatalf("an expired holder was there: %v", err)
	}
	p.Ask(writer, false)
	p.Drop(successor.Request)
	p.Ask(writer, true)
}
