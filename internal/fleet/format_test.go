package fleet

import (
	"encoding/hex"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet/balance"
)

func withLabels(labels ...string) (status driver.Status) {
	for _, label := range labels {
		status.Holders = append(status.Holders, driver.Entry{Owner: driver.Owner{Label: label}})
	}
	return status
}

// Other releases read these, so they must not change.
func TestFormat1(t *testing.T) {
	l, shards := newList([]string{"a", "b", "c", "d"})
	states := []balance.State{balance.Idle, balance.Holding, balance.Waiting, balance.Idle}
	r := report{member: "00112233aabbccdd", serial: 7, list: l.digest(), runs: encodeRuns(states)}
	c := Candidate{Priority: -3, arrival: 1798761600000000, id: "00112233aabbccdd", entries: 1}
	for _, pair := range [][2]string{
		{driver.HelperName("roster", "orders"), "\x1eonce:dibs:fleet:roster:1c168adb00d208e42f93314529f1fa9c"},
		{driver.HelperName("gate", "gpu"), "\x1eonce:dibs:fleet:gate:e3c5ba51dba85ab0c990db5e309f4d7b"},
		{Lobby("db1", "db2"), "\x1eonce:dibs:fleet:lobby:e3c09a8e50f59c59b2fc21b0c76e768c"},
		{c.turn(), "\x1eonce:dibs:fleet:turn:4392872f376aec78cefa5813e26cbeca"},
		{c.label("hot fix"), "priority1 -3 1798761600000000 00112233aabbccdd 1 hot fix"},
		{strings.Join(shards, ""), "dcba"},
		{hex.EncodeToString(l.record()), "01" + "18ac3e7343f01689" + "2e7d2c03a9507ae2" + "3e23e8160039594a" + "ca978112ca1bbdca"},
		{r.labels()[0], "member1 00112233aabbccdd 7 fbce4315adbc9b46 1/1 =BQcG"},
	} {
		if pair[0] != pair[1] {
			t.Errorf("got %q, want %q", pair[0], pair[1])
		}
	}
}

func TestAReportOfAnySizeIsReadBackOnceItIsWhole(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		states := make([]balance.State, 1+random.IntN(maxShards>>random.IntN(14)))
		for i, state := 0, balance.Idle; i < len(states); i++ {
			if random.IntN(1+int(seed%5*seed%200)) == 0 {
				state = balance.Idle + balance.State(random.IntN(3))
			}
			states[i] = state
		}
		earlier := report{member: driver.NewClientID(), serial: math.MaxInt32 - 1, list: list{1}.digest()}
		later := earlier
		later.serial, later.runs = math.MaxInt32, encodeRuns(states)
		labels := later.labels()
		random.Shuffle(len(labels), func(i, j int) { labels[i], labels[j] = labels[j], labels[i] })
		for _, label := range labels {
			if err := driver.CheckText("label", label, driver.MaxLabel); err != nil {
				t.Fatal(err)
			}
		}
		others := append(earlier.labels(), "", "member2 of a later release", "member1 a 1 b 1/1 =!")
		if got := reportsIn(withLabels(slices.Concat(others, labels[1:])...)); len(got) != 1 || got[0].serial != earlier.serial {
			t.Fatalf("seed %d: with a page missing, the reports are %+v", seed, got)
		}
		if got := reportsIn(withLabels(slices.Concat(others, labels)...)); len(got) != 1 || !slices.Equal(got[0].states(len(states)), states) {
			t.Fatalf("seed %d: the report has changed on its way", seed)
		}
	}
}

func TestACandidatesLabelFitsWhateverTheUsersIs(t *testing.T) {
	for _, users := range []string{"", " two  spaces ", strings.Repeat("陈", driver.MaxLabel/3)} {
		c := Candidate{Priority: math.MinInt, arrival: math.MaxInt64, id: driver.NewClientID(), entries: 12}
		label := c.label(users)
		got := Candidates(withLabels(label, "priority2 of a later release"))
		if driver.CheckText("label", label, driver.MaxLabel) != nil || len(got) != 1 || got[0].compare(c) != 0 || got[0].turn() != c.turn() {
			t.Fatalf("%q is read as %+v", label, got)
		}
		if kept := got[0].Owner.Label; !strings.HasPrefix(users, kept) || len(kept) < min(len(users), 150) {
			t.Errorf("of the label %q, %q is left", users, kept)
		}
	}
}
