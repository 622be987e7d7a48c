// Package drivertest is the conformance suite: what every backend and topology
// has to do. Most checks go through the public client, and their names cite the
// guarantees of docs/guarantees.md. Those named Driver_ call the driver itself,
// where the client's heartbeats and retries would hide a fault.
//
// The suite is tested in turn: faults_*_test.go break each rule of the driver
// contract, and name the check that has to notice.
package drivertest

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/dibs/dibs"
)

// Harness describes a backend to the suite.
type Harness struct {
	// NewStore returns a store without locks: a fresh prefix, table or root will do.
	// Tests run in parallel, so a server is best started once, on the outer test.
	NewStore func(t *testing.T) Store

	// TTL is the lease for tests that wait one out: 2 s unless set.
	TTL time.Duration

	Networked bool // Store.Backend sends its connections through the Route

	// The documented exceptions. The suite checks that what is missing is refused.
	Unordered   bool // no queue in the store: no hand-off, and best-effort order
	NoShared    bool
	NoPermits   bool
	NoTickets   bool
	CoarseClock bool // claims outlast their deadlines by what the store's clock may be off
	KeepsKeys   bool // a transferred holder stays under its first ID's key, so that ID cannot acquire again
	HTTP1       bool // each call under way has a connection of its own
	SessionTTL  bool // the server imposes the TTL, and WithoutRenewal is unsupported
}

// Store is one set of locks.
type Store struct {
	// Backend makes a backend with connections of its own, as another process
	// would have, and closes them in t.Cleanup.
	Backend func(t *testing.T, route Route) dibs.Backend

	// Residue lists what is stored for particular names: keys, rows or nodes, but
	// not counters. An entry for tombstones contains that word and the ID of their
	// client. Residue may first run the backend's own clean-up. It is nil if the
	// store cannot be looked into.
	Residue func(t *testing.T) []string

	// ClockUncertainty is the width of the widest interval that the store has given for its time so far.
	// It is nil if the store cannot tell.
	ClockUncertainty func() time.Duration
}

// Route gives the address to dial in order to reach a server's. It is safe for
// concurrent use, as in a dialer.
type Route func(addr string) string

// checks are parts of the suite, by name.
type checks map[string]func(*world)

// checks returns those that apply to the backend.
func (h Harness) checks() checks {
	groups := []checks{
		acquireChecks, renewChecks, releaseChecks, recordChecks, driverChecks,
		exclusionChecks, leaseChecks, waitingChecks, cleanupChecks, onceChecks, jobChecks, inspectChecks, floodChecks,
		keyChecks, followerChecks, poolChecks, modelChecks,
	}
	if h.NoTickets {
		groups = append(groups, noTicketChecks)
	} else {
		groups = append(groups, transferChecks, ticketChecks)
	}
	if h.NoShared {
		groups = append(groups, noFleetChecks)
	} else {
		groups = append(groups, fleetChecks, wantedChecks)
	}
	if !h.NoPermits {
		groups = append(groups, weightChecks)
	}
	if !h.Unordered {
		groups = append(groups, placeChecks, orderChecks)
	}
	if h.Networked {
		groups = append(groups, networkChecks, outageChecks)
	}
	all := checks{}
	for _, group := range groups {
		maps.Copy(all, group)
	}
	if h.HTTP1 {
		delete(all, "ConnectionsDoNotGrowWithHoldersOrWaiters")
	}
	return all
}

// Run runs the suite.
func Run(t *testing.T, h Harness) {
	all := h.checks()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		t.Run(name, func(t *testing.T) {
			if floodChecks[name] == nil { // a flood would take the server from the others
				t.Parallel()
			}
			all[name](newWorld(t, t, h))
		})
	}
}
