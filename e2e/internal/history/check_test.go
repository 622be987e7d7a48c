//go:build unix

package history

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
)

const second = Time(time.Second)

func exclusive(token int64, start, released Time) *Hold {
	return &Hold{Name: "n", Terms: Terms{Mode: dibs.Exclusive, TTL: 2 * time.Second}, Token: token, Start: start * second, Until: Never, Released: released * second}
}

func during(mode dibs.Mode, limit int) *Hold {
	return &Hold{Name: "n", Terms: Terms{Mode: mode, Limit: limit}, Start: second, Until: 2 * second, Released: Never}
}

func lapsing(hold *Hold, until Time) *Hold {
	hold.Until = until * second
	return hold
}

func byNewcomer(hold *Hold) *Hold {
	hold.Worker = "newcomer"
	return hold
}

func renewed(hold *Hold) *Hold {
	hold.Renewed = true
	return hold
}

func call(value string, replayed bool, asked, answered Time) *Call {
	if answered != Never {
		answered *= second
	}
	return &Call{Key: "k", Value: value, Replayed: replayed, Asked: asked * second, Answered: answered}
}

func TestCheckTellsLegalHistoriesFromBrokenOnes(t *testing.T) {
	wipe := []Fault{{Kind: "wipe", Start: 10 * second, End: 11 * second, Loss: Unrecoverable}}
	failover := []Fault{{Kind: "failover", Start: 10 * second, End: 11 * second, Loss: RolledBack}}
	restart := []Fault{{Kind: "restart", Start: 10 * second, End: 11 * second, Loss: Emptied}}
	pause := []Fault{{Kind: "pause", Start: 10 * second, End: 11 * second}}
	burst := []Fault{{Kind: "burst", Start: 10 * second, End: 11 * second, Harmless: true}}
	counted := func(final int64, values ...int64) History {
		h := History{Counters: map[string]int64{"c": final}}
		for i, value := range values {
			h.Updates = append(h.Updates, Update{Counter: "c", Value: value, Asked: Time(2 * i), Answered: Time(2*i + 1)})
		}
		return h
	}
	for name, c := range map[string]struct {
		history History
		want    string
	}{
		"one after another":             {History{Holds: []*Hold{exclusive(1, 1, 2), exclusive(2, 2, 3)}}, ""},
		"two exclusive":                 {History{Holds: []*Hold{exclusive(1, 1, 3), exclusive(2, 2, 4)}}, "overlap"},
		"work beyond validity":          {History{Holds: []*Hold{lapsing(exclusive(1, 1, 9), 2), exclusive(2, 3, 4)}}, ""},
		"first seen after its end":      {History{Holds: []*Hold{lapsing(exclusive(1, 4, 9), 2), exclusive(2, 3, 5)}}, ""},
		"readers":                       {History{Holds: []*Hold{during(dibs.Shared, 0), during(dibs.Shared, 0)}}, ""},
		"a reader and a permit":         {History{Holds: []*Hold{during(dibs.Shared, 0), during(dibs.Permit, 2)}}, "overlap"},
		"permits up to the limit":       {History{Holds: []*Hold{during(dibs.Permit, 3), during(dibs.Permit, 2)}}, ""},
		"permits over the least limit":  {History{Holds: []*Hold{during(dibs.Permit, 3), during(dibs.Permit, 2), during(dibs.Permit, 3)}}, "overlap"},
		"overlap at a loss":             {History{Faults: wipe, Holds: []*Hold{exclusive(1, 9, 13), exclusive(2, 12, 14)}}, "overlap by wipe"},
		"overlap before a loss":         {History{Faults: wipe, Holds: []*Hold{exclusive(1, 8, 13), exclusive(2, 9, 14)}}, "overlap"},
		"overlap a TTL after a loss":    {History{Faults: wipe, Holds: []*Hold{exclusive(1, 9, 15), exclusive(2, 14, 16)}}, "overlap"},
		"overlap at another fault":      {History{Faults: pause, Holds: []*Hold{exclusive(1, 9, 13), exclusive(2, 12, 14)}}, "overlap"},
		"overlap at a rollback":         {History{Faults: failover, Holds: []*Hold{exclusive(1, 9, 13), byNewcomer(exclusive(2, 12, 14))}}, "overlap"},
		"overlap at an empty store":     {History{Faults: restart, Holds: []*Hold{exclusive(1, 9, 13), exclusive(2, 12, 14)}}, "overlap"},
		"a newcomer at an empty store":  {History{Faults: restart, Holds: []*Hold{exclusive(1, 9, 13), byNewcomer(exclusive(2, 12, 14))}}, "overlap by restart"},
		"a late grant at a rollback":    {History{Faults: failover, Holds: []*Hold{exclusive(7, 1, 2), exclusive(9, 11, 12), exclusive(8, 12, 13)}}, "token"},
		"a late grant after a newcomer": {History{Faults: restart, Holds: []*Hold{exclusive(7, 1, 2), byNewcomer(exclusive(9, 11, 12)), exclusive(8, 12, 13)}}, "token by restart"},
		"a result is rolled back":       {History{Faults: failover, Calls: []*Call{call("a", false, 8, 9), call("b", false, 12, 13)}}, "two-results by failover"},
		"a token repeats":               {History{Holds: []*Hold{exclusive(1, 1, 2), exclusive(1, 3, 4)}}, "token"},
		"tokens start over at a loss":   {History{Faults: wipe, Holds: []*Hold{exclusive(7, 1, 2), exclusive(1, 12, 13)}}, "token"},
		"a forgotten grant comes late":  {History{Faults: wipe, Holds: []*Hold{exclusive(7, 1, 2), exclusive(9, 11, 12), exclusive(8, 12, 13)}}, "token by wipe"},
		"an unacknowledged increment":   {counted(4, 1, 3), ""},
		"an increment is repeated":      {counted(2, 1, 2, 2), "lost-update"},
		"a counter goes back":           {counted(3, 1, 3, 2), "lost-update"},
		"the last increment is missing": {counted(1, 1, 2), "lost-update"},
		"a replay":                      {History{Calls: []*Call{call("a", false, 1, 2), call("a", true, 3, 4)}}, ""},
		"a failed run did record":       {History{Calls: []*Call{call("a", false, 1, Never), call("a", true, 3, 4)}}, ""},
		"a failed run did not record":   {History{Calls: []*Call{call("a", false, 1, Never), call("b", false, 3, 4)}}, ""},
		"a run after the expiry":        {History{Calls: []*Call{call("a", false, 1, 2), call("b", false, 30, 31)}}, ""},
		"two runs are recorded":         {History{Calls: []*Call{call("a", false, 1, 2), call("b", false, 3, 4)}}, "two-results"},
		"two replays differ":            {History{Calls: []*Call{call("a", false, 1, Never), call("b", false, 1, Never), call("a", true, 3, 4), call("b", true, 5, 6)}}, "two-results"},
		"a result is forgotten":         {History{Faults: wipe, Calls: []*Call{call("a", false, 8, 9), call("b", false, 12, 13)}}, "two-results by wipe"},
		"a loss in a fault":             {History{Faults: pause, Holds: []*Hold{renewed(lapsing(exclusive(1, 9, 15), 12))}}, ""},
		"a loss long after a fault":     {History{Faults: pause, Holds: []*Hold{renewed(lapsing(exclusive(1, 9, 16), 15))}}, "starved"},
		"a loss beside a neighbour":     {History{Faults: burst, Holds: []*Hold{renewed(lapsing(exclusive(1, 9, 15), 11))}}, "starved"},
		"something stays":               {History{Residue: []string{"lock:n"}}, "leftover"},
	} {
		t.Run(name, func(t *testing.T) {
			c.history.Keep = 20 * time.Second
			var got []string
			for _, v := range c.history.Check(Work{}) {
				got = append(got, strings.TrimSuffix(string(v.Kind)+" by "+v.VoidedBy, " by "))
			}
			if strings.Join(got, ", ") != c.want {
				t.Fatalf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestARunThatDidTooLittleFails(t *testing.T) {
	h := History{Holds: []*Hold{exclusive(1, 1, 2)}}
	if found := h.Check(Work{Holds: 1, Updates: 1}); len(found) != 1 || found[0].Kind != Idle {
		t.Fatalf("got %v", found)
	}
}

func TestALogIsReadInWholeLines(t *testing.T) {
	var written, arrived bytes.Buffer
	NewRecorder(&written).Objectf("n", "it broke")
	var h History
	log := h.Follow("w", &arrived)
	for piece := range slices.Chunk(written.Bytes(), 7) {
		arrived.Write(piece)
		if err := log.CatchUp(); err != nil {
			t.Fatal(err)
		}
	}
	if found := h.Check(Work{}); len(found) != 1 || found[0].String() != `contract on "n": w: it broke` {
		t.Fatalf("got %v", found)
	}
}
