package lockstate

import (
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

func at(second int64) time.Time { return time.Unix(second, 0) }

func TestG13_WhenARecoveryBeginsAndEnds(t *testing.T) {
	old := Mark{Incarnation: "a", Since: at(10)}
	for name, c := range map[string]struct {
		remembered Mark
		seen       Observation // of incarnation b, at 100
		until      time.Time
	}{
		"a new store":                        {},
		"nothing has changed":                {Mark{Incarnation: "b"}, Observation{Mark: Mark{Incarnation: "b", Since: at(99)}}, time.Time{}},
		"the store flushed its mark":         {Mark{Incarnation: "b"}, Observation{}, time.Time{}},
		"a failover, seen by a new process":  {Mark{}, Observation{Mark: old}, at(115)},
		"a restart counts from the start":    {Mark{}, Observation{Mark: old, Started: at(95)}, at(110)},
		"a start that lies ahead is now":     {Mark{}, Observation{Mark: old, Started: at(101)}, at(115)},
		"an empty store that is remembered":  {old, Observation{Started: at(95)}, at(110)},
		"a new process was there first":      {old, Observation{Mark: Mark{Incarnation: "b", Since: at(98)}}, at(113)},
		"another client has begun it":        {old, Observation{Mark: Mark{Incarnation: "b", Since: at(98), Until: at(113)}}, at(113)},
		"nothing was lost":                   {old, Observation{Mark: old, Intact: true}, time.Time{}},
		"another client saw that":            {old, Observation{Mark: Mark{Incarnation: "b", Since: at(98), Continues: "a"}}, time.Time{}},
		"but a later incarnation's were":     {Mark{Incarnation: "c", Since: at(50)}, Observation{Mark: old, Intact: true}, at(115)},
		"a recovery outlasts a safe switch":  {old, Observation{Mark: Mark{Incarnation: "a", Since: at(90), Until: at(105)}, Intact: true}, at(105)},
		"a longer recovery is not cut short": {old, Observation{Mark: Mark{Incarnation: "a", Since: at(90), Until: at(150)}}, at(150)},
		"an earlier primary is back":         {Mark{Incarnation: "c", Since: at(50)}, Observation{Mark: Mark{Incarnation: "b", Since: at(10)}}, at(115)},
	} {
		c.seen.Now, c.seen.Incarnation = at(100), "b"
		mark := c.remembered.Update(c.seen, 15*time.Second)
		if mark.Incarnation != "b" || !mark.Until.Equal(c.until) {
			t.Errorf("%s: got %+v, want a recovery until %v", name, mark, c.until)
		}
		c.seen.Now, c.seen.Mark = at(103), mark
		if again := c.remembered.Update(c.seen, 15*time.Second); again != mark {
			t.Errorf("%s: a second client makes %+v of %+v", name, again, mark)
		}
	}
}

func TestG13_WhoGivesWayToARestoredHolder(t *testing.T) {
	exclusive := func(id string, token int64) Claim { return Claim{ID: id, Mode: driver.Exclusive, Token: token} }
	shared, permit := Claim{ID: "s", Mode: driver.Shared}, Claim{ID: "p", Mode: driver.Permit, Limit: 1}
	for name, c := range map[string]struct {
		present, restored Claim
		wasPutBack        bool
		holders           string
	}{
		"a lower token":                   {exclusive("a", 1), exclusive("b", 2), true, "b"},
		"a higher token":                  {exclusive("a", 2), exclusive("b", 1), false, "a"},
		"the ticket that took its place":  {exclusive("a", 1), exclusive("b", 1), false, "a"},
		"a stale writer":                  {exclusive("a", 1), shared, false, "s"},
		"a stale reader":                  {shared, exclusive("a", 1), false, "a"},
		"a writer that was put back":      {exclusive("a", 1), shared, true, "a"},
		"a reader that was put back":      {shared, permit, true, "s"},
		"a permit, which may not be live": {Claim{ID: "q", Mode: driver.Permit, Limit: 1}, permit, true, "qp"},
	} {
		change := &Change{Now: at(100), Recovery: time.Second}
		restore := func(s *State, c Claim) bool {
			return s.Restore(change, driver.Holder{Request: driver.Request{ID: c.ID, Mode: c.Mode, Limit: c.Limit, TTL: time.Minute}, Token: c.Token})
		}
		c.present.Deadline = at(200)
		state := &State{Holders: []Claim{c.present}}
		if c.wasPutBack && (!restore(state, c.present) || state.Holders[0].Deadline != at(200)) {
			t.Errorf("%s: putting it back leaves %+v", name, state)
		}
		held, holders := restore(state, c.restored), ""
		for _, holder := range state.Holders {
			holders += holder.ID
		}
		if holders != c.holders || held != state.Holds(change.Now, c.restored.ID) {
			t.Errorf("%s: Restore says %v, and the holders are %q, want %q", name, held, holders, c.holders)
		}
	}
}
