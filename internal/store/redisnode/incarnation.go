package redisnode

import (
	"cmp"
	"crypto/rand"
	"maps"
	"net/url"
	"time"

	"github.com/dibs/dibs/internal/driver/lockstate"
)

// Clients see a server in different ways: by INFO, by process.lua, by both or by neither.
// So a mark's Durability lists facts about its incarnation, in the form of a URL's query.
// Each client compares and updates those that it can see, and keeps the rest.
const (
	factRun     = "run"     // INFO's run_id
	factHistory = "history" // info.history
	factProcess = "process" // see process.lua
	factShard   = "shard"   // in a cluster, the primary's address
	factSlots   = "slots"   // in a cluster, a digest of the primary's slots
	factShards  = "shards"  // in a cluster, how many primaries have slots
	factSynced  = "synced"  // each write is on the disk before it is answered
	factWaited  = "waited"  // each client so far has waited for all the replicas
)

func factsOf(mark lockstate.Mark) url.Values {
	facts, _ := url.ParseQuery(mark.Durability)
	return facts
}

// reading is what a primary said at one time.
type reading struct {
	now     time.Time
	info    info
	process string // empty without scripts
	mark    string // as stored
	note    string // on evictions, as stored
}

func (r reading) blind() bool { return r.info.history() == "" && r.process == "" }

// compare reports whether the mark is of the incarnation that was read, and whether that shows.
func (r reading) compare(mark lockstate.Mark) (same, shows bool) {
	switch facts := factsOf(mark); {
	case r.info.history() != "" && facts.Has(factHistory):
		sameRun := r.info["run_id"] == facts.Get(factRun)
		neverPromoted := facts.Get(factRun) != "" && r.info.formerHistory() == ""
		return sameRun && (neverPromoted || r.info.history() == facts.Get(factHistory)), true
	case r.process != "" && facts.Has(factProcess):
		return r.process == facts.Get(factProcess), true
	}
	return false, false
}

// name is for an incarnation that has none yet.
func (r reading) name() string { return cmp.Or(r.info.history(), r.process, rand.Text()) }

// hasPast is true of a server that is not new, although it has no mark: a replica or a
// snapshot may be older than the first mark.
func (r reading) hasPast(recovery time.Duration) bool {
	loaded := r.info.number("rdb_last_load_keys_loaded") > 0 && r.now.Sub(r.info.startedBy(r.now)) < recovery
	return loaded || r.info.formerHistory() != ""
}

// interpretation is what a client needs besides a reading to say which incarnation it is.
type interpretation struct {
	reading
	stored, remembered lockstate.Mark

	recovery     time.Duration
	replicas     int        // that this client waits for
	placement    url.Values // the facts of a shard
	fsync        string     // appendfsync, or empty if that is unknown
	disconnected bool       // a connection broke since the remembered mark was read
}

func (in interpretation) observation() lockstate.Observation {
	seen := lockstate.Observation{Now: in.now, Mark: in.stored}
	if in.info.alone() {
		seen.Started = in.info.startedBy(in.now)
	}
	unchanged, _ := in.compare(in.remembered)
	same, shows := in.compare(in.stored)
	facts := factsOf(in.stored)
	absent := in.stored.Incarnation == ""
	overwritten := shows && facts.Get(factShard) == in.placement.Get(factShard)
	switch {
	case in.blind():
		same = !absent && (!in.disconnected || in.stored.Incarnation != in.remembered.Incarnation)
	case unchanged && !same && (absent || overwritten):
		// It was flushed or evicted, or replaced by a client that sees less of this server.
		seen.Mark, facts, same = in.remembered, factsOf(in.remembered), true
		seen.Mark.Durability = "" // so that it is stored again
	case absent && in.hasPast(in.recovery):
		seen.Mark.Incarnation = "unmarked"
	}

	switch {
	case !same:
		seen.Incarnation, seen.Intact = in.name(), in.intact(facts)
	case unchanged && seen.Mark.Incarnation != in.remembered.Incarnation:
		seen.Incarnation, seen.Mark.Continues = seen.Mark.Incarnation, in.remembered.Incarnation // only its name is new
	case in.replicas == 0 && facts.Has(factWaited) && seen.Mark.Continues == in.remembered.Incarnation:
		seen.Incarnation, seen.Mark.Continues = seen.Mark.Incarnation, "" // nothing was lost for those who waited
	default:
		seen.Incarnation = seen.Mark.Incarnation
	}
	if !same && shows {
		maps.DeleteFunc(facts, func(name string, _ []string) bool { return name != factSlots && name != factShards })
	}
	seen.Durability = in.update(facts, same).Encode()
	return seen
}

// intact reports whether the way in which the last incarnation kept its writes rules out a loss.
func (in interpretation) intact(before url.Values) bool {
	if in.info.alone() {
		return before.Has(factSynced) && in.info["aof_enabled"] == "1"
	}
	return in.succeeds(before) && before.Has(factWaited) && in.replicas > 0
}

// succeeds is true of a replica of that incarnation that was promoted.
func (r reading) succeeds(before url.Values) bool {
	return r.info.promoted() && r.info.formerHistory() == before.Get(factHistory)
}

// update returns the facts with those that this client can see.
func (in interpretation) update(before url.Values, same bool) url.Values {
	facts := maps.Clone(before)
	maps.Copy(facts, in.placement)
	for name, value := range map[string]string{
		factRun: in.info["run_id"], factHistory: in.info.history(), factProcess: in.process,
	} {
		if value != "" {
			facts.Set(name, value)
		}
	}
	set := func(name string, holds bool) {
		facts.Del(name)
		if holds {
			facts.Set(name, "1")
		}
	}
	informed := in.info.history() != ""
	waitsForAll := in.replicas > 0 && int64(in.replicas) >= in.info.number("connected_slaves")
	set(factWaited, informed && waitsForAll && (!same || before.Has(factWaited)))

	// With replicas, the next to start may be one of them, from a file of its own.
	synced := in.fsync == "always" || in.fsync == "" && same && before.Has(factSynced)
	set(factSynced, synced && (!informed || in.info["aof_enabled"] == "1" && in.info.alone()))
	return facts
}
