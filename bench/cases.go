package main

import (
	"slices"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// benchCase is one measurement. It gets a store of its own, so that it inherits
// no other's backlog.
type benchCase struct {
	suite, name string
	stores      []string
	measure     func(rig.T, store)
	about       string
}

var (
	networked  = []string{"redis", "redlock", "postgres", "mariadb", "mysql", "zookeeper", "etcd"}
	everyStore = slices.Concat(networked, []string{"sqlite"})
	withLimits = slices.DeleteFunc(slices.Clone(everyStore), func(kind string) bool { return kind == "redlock" })
	redisOnly  = []string{"redis"}
	nodesOnly  = []string{"redlock"}
)

var cases = []benchCase{
	{"peers", "solo", networked, againstPeers(solo), "1 goroutine, a new name for each call"},
	{"peers", "spread", networked, againstPeers(spread), "64 goroutines of one client, a new name for each call"},
	{"peers", "hot", networked, againstPeers(hot), "4 clients of 16 goroutines, one name"},
	{"peers", "fleet", networked, againstPeers(fleet), "16 clients of 1 goroutine, one name"},
	{"peers", "many", networked, againstPeers(many), "4 clients of 16 goroutines, 16 names that each client wants"},

	{"far", "solo-far", networked, againstPeers(far(solo)), "solo, with the store 1 ms away"},
	{"far", "spread-far", networked, againstPeers(far(spread)), "spread, with the store 1 ms away"},
	{"far", "hot-far", networked, againstPeers(far(hot)), "hot, with the store and the counter 1 ms away"},
	{"far", "fleet-far", networked, againstPeers(far(fleet)), "fleet, with the store and the counter 1 ms away"},
	{"far", "many-far", networked, againstPeers(far(many)), "many, with the store and the counters 1 ms away"},
	{"far", "trips", networked, measureTrips, "round trips for an acquire, a release and a hand-off"},

	{"variants", "solo-reused", networked, againstPeers(reused(solo)), "solo, on one name"},
	{"variants", "spread-reused", networked, againstPeers(reused(spread)), "spread, on one name for each goroutine"},
	{"variants", "solo-hung", nodesOnly, withOneNodeHung(solo), "solo, while one node answers nothing"},
	{"variants", "spread-hung", nodesOnly, withOneNodeHung(spread), "spread, while one node answers nothing"},
	{"variants", "hot-hung", nodesOnly, withOneNodeHung(hot), "hot, while one node answers nothing"},

	{"scale", "once", everyStore, onceAgainstDo(spread), "Once beside Do, as in spread"},
	{"scale", "once-solo", everyStore, onceAgainstDo(solo), "Once beside Do, as in solo"},
	{"scale", "shared", everyStore, measureJoining, "joining 10 shared holders, and 1,000"},
	{"scale", "doall", everyStore, measureDoAll, "DoAll of 1,000 new names (-count)"},
	{"scale", "listing", slices.Concat(everyStore, []string{"cluster"}), measureListing, "List of 100,000 held locks (-count)"},
	{"scale", "memory", redisOnly, measureMemory, "the client's memory for a million leases (-count)"},
	{"scale", "held", redisOnly, measureHolding, "100,000 leases (-count) renewed for three TTLs"},
	{"scale", "waiters", redisOnly, measureQueue, "a hand-off with 1,000 waiters, and with 10,000"},

	{"growth", "any", everyStore, measureTakingAny, "100 callers that each take one of 100 free names, and 1,000"},
	{"growth", "pool", withLimits, measurePool, "200 workers on a pool of 100 names, and on a semaphore of 100"},
	{"growth", "fill", withLimits, measureFilling, "filling a semaphore of 100, and one of 1,000"},

	{"overload", "flood", everyStore, measureFlood, "64 callers with short deadlines, and 10,000"},
	{"overload", "crowd", everyStore, measureCrowd, "20 clients on one name, and 200"},
	{"overload", "outage", networked, measureOutage, "10,000 callers while the store falls silent (-outage)"},
}
