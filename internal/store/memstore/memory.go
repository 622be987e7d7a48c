// Package memstore is the store in memory behind package memlock, and the smallest
// implementation of the driver contract. Tests can make it forget.
package memstore

import (
	"maps"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
	"github.com/dibs/dibs/internal/store/recovery"
)

// Memory plays the server.
type Memory struct {
	mu sync.Mutex
	data
	incarnation int
	started     time.Time // of the incarnation, if it began with a restart
	clients     map[string]driver.Listener
	lastToken   int64 // never forgotten, as a real store has its clock to go by
	sweepIn     int   // changes until the next sweep
}

// data is what a Memory can forget.
type data struct {
	locks      map[string]*lockstate.State
	records    map[string]record
	tombstones map[string]time.Time // deadlines, by claim ID
	mark       lockstate.Mark
}

type record struct {
	claimID  string
	value    []byte
	deadline time.Time
}

// New returns an empty store.
func New() *Memory {
	return &Memory{clients: map[string]driver.Listener{}, data: data{
		locks:      map[string]*lockstate.State{},
		records:    map[string]record{},
		tombstones: map[string]time.Time{},
	}}
}

// Attach returns a client's driver, which has that recovery time.
func (m *Memory) Attach(client driver.Listener, recoveryTime time.Duration) driver.Driver {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.clients[client.ID()] = client
	return &store{Memory: m, clientID: client.ID(), recoveryTime: recoveryTime, tracker: recovery.NewTracker(recoveryTime, client)}
}

func (m *Memory) nextToken() int64 {
	m.lastToken++
	return m.lastToken
}

// sweep drops what expired and was never visited again. It runs once in as many
// changes as there are entries, so its cost per change is constant.
func (m *Memory) sweep(change *lockstate.Change) {
	maps.DeleteFunc(m.locks, func(_ string, state *lockstate.State) bool {
		state.Settle(change)
		return state.Idle()
	})
	maps.DeleteFunc(m.records, func(_ string, r record) bool { return !r.deadline.After(change.Now) })
	maps.DeleteFunc(m.tombstones, func(_ string, deadline time.Time) bool { return !deadline.After(change.Now) })
	m.sweepIn = len(m.locks) + len(m.records) + len(m.tombstones)
}
