package sqltest

import (
	"maps"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// FewRoundTrips checks that taking a new name, joining its queue and handing it on take one round
// trip each, and that a transaction takes two.
func FewRoundTrips(t *testing.T, s Store, addr string) {
	proxy := rig.NewProxy(t, addr)
	near, far := Attach(t, s.Backend(t, Direct)), Attach(t, s.Backend(t, func(string) string { return proxy.Addr }))
	fewest := map[string]int64{} // sweeps and polls add to some counts
	want := map[string]int64{"a new name": 1, "joining": 1, "a hand-off": 1, "a transaction": 2}
	count := func(what string, call func()) {
		before := -1
		for before != proxy.RoundTrips() { // what the last call left to the background ends first
			before = proxy.RoundTrips()
			time.Sleep(5 * time.Millisecond)
		}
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
		far.Drop(far.Claim(name, driver.Exclusive, false)) // so far knows of the queue, and has nobody to poll for
		count("joining", func() { third = far.Claim(name, driver.Exclusive, false) })
		far.Drop(third)
		count("a hand-off", func() { far.Drop(first) })
		near.Ask(second, true)
		near.Drop(second)
		count("a transaction", func() { first = far.Claim(name, driver.Shared, true) })
		far.Drop(first)
		if maps.Equal(fewest, want) {
			return
		}
	}
	t.Errorf("the fewest round trips were %v", fewest)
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

// manyPermits has more holders than a transaction reads at first, and a count in the lock's row that is too low.
func manyPermits(t *testing.T, s Store) {
	p := Attach(t, s.Backend(t, Direct))
	ask := func(limit int, granted bool) driver.Request {
		req := p.Request("n", driver.Permit)
		req.Limit, req.Wait = limit, false
		p.Ask(req, granted)
		return req
	}
	for range 40 {
		ask(100, true)
	}
	ask(40, false)
	modest := ask(45, true)
	for range 4 {
		ask(100, true)
	}
	ask(100, false)
	p.Drop(modest)
	for range 6 {
		ask(50, true)
	}
	s.Exec(t, "UPDATE $t SET claims = 40")
	ask(50, false)
}
