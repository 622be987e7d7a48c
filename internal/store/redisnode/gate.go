package redisnode

import (
	_ "embed"
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
)

//go:embed lua/gate.lua
var gateSource string

// GateSource is the part of a script that defines pass_gate.
var GateSource = processSource + gateSource

const (
	// settingsEvery is how often an acquire also looks at what CONFIG SET or a new replica can change.
	settingsEvery = 100 * time.Millisecond

	// markHead is how much of a mark is compared: its times, and the start of its incarnation.
	markHead = 48
)

// errUnchecked says that a call did nothing, since its client has to check the server first.
var errUnchecked = errors.New("redis is not as it was when it was last checked")

// IsUnchecked is true of errUnchecked, and of the same from gate.lua.
func IsUnchecked(err error) bool {
	return err != nil && (errors.Is(err, errUnchecked) || redis.HasErrorPrefix(err, "DIBSCHECK"))
}

// Gate is the outcome of checking a shard. A call that may grant a lock carries it, and
// the server refuses that call if it has changed since, which costs no round trip.
type Gate struct {
	readings []reading // one, or one for each server behind a proxy
	markKey  string
	sharded  bool
	slots    slotRanges // in a cluster, those that the shard had
	replicas int        // that are connected

	// until is the end of a recovery or of evictions by the server's clock, and
	// opensAt by ours.
	until, opensAt time.Time
	evicting       error

	began            time.Time // the check
	steady, thorough view
	lookedAt         atomic.Int64 // at the settings, counted from began
}

// view is what a call looks at, and what it has to find.
type view struct {
	evictions, settings bool
	pass                string // the argument of gate.lua
}

var (
	uncheckedGate = &Gate{steady: view{pass: "?"}}

	// OpenGate is for a call that grants nothing new, and for a client without recoveries.
	OpenGate = &Gate{steady: view{pass: "+"}}

	// ClosedGate lets a release through without handing the lock on.
	ClosedGate = &Gate{steady: view{pass: "-"}}
)

// stamp is what gate.lua builds.
func (v view) stamp(r reading) string {
	fields := []string{r.info.history()}
	if fields[0] == "" {
		fields[0] = r.process
	}
	if v.evictions {
		fields = append(fields, r.info["evicted_keys"])
	}
	if v.settings {
		fields = append(fields, r.info["maxmemory"], r.info["maxmemory_policy"], r.info["connected_slaves"])
	}
	return "<" + strings.Join(fields, ",") + ">" + r.mark[:min(len(r.mark), markHead)]
}

// sameAs is true of gates that let the same calls through.
func (g *Gate) sameAs(other *Gate) bool { return g.thorough.pass == other.thorough.pass }

func (g *Gate) informed() bool { return len(g.readings) > 0 && g.readings[0].info.history() != "" }

func (g *Gate) newView(evictions, settings bool) view {
	v := view{evictions: evictions, settings: settings && g.informed()}
	pass := []byte("p---")
	if g.readings[0].blind() {
		pass[0] = '-'
	}
	for i, looks := range []bool{g.informed(), v.evictions, v.settings, g.sharded} {
		if looks {
			pass[i] = "resc"[i]
		}
	}
	for _, r := range g.readings {
		pass = append(pass, v.stamp(r)...)
	}
	v.pass = string(pass)
	return v
}

// view returns what a call is to look at now.
func (g *Gate) view(acquires bool) *view {
	if !acquires || g.readings == nil {
		return &g.steady
	}
	last, now := g.lookedAt.Load(), int64(time.Since(g.began))
	if now-last < int64(settingsEvery) || !g.lookedAt.CompareAndSwap(last, now) {
		return &g.steady
	}
	return &g.thorough
}

// Err says why nothing can be granted now: errUnchecked, a driver.RecoveryError, or that
// the server evicts.
func (g *Gate) Err() error {
	switch {
	case g == uncheckedGate:
		return errUnchecked
	case g == ClosedGate:
		return &driver.RecoveryError{Left: time.Millisecond}
	case g.opensAt.IsZero():
		return nil
	}
	left := time.Until(g.opensAt)
	switch {
	case left <= 0:
		return nil
	case g.evicting != nil:
		return g.evicting
	}
	return &driver.RecoveryError{Left: left}
}

// Attach gives a script what gate.lua takes. If the script is to grant nothing, it returns why.
func (g *Gate) Attach(call *Call, acquires bool) error {
	if err := g.Err(); err != nil && g != uncheckedGate {
		call.Args = append(call.Args, &ClosedGate.steady.pass)
		return err
	}
	if g.sharded {
		call.Args = append(call.Args, &g.markKey)
	} else if g.markKey != "" {
		call.Keys = append(call.Keys, g.markKey)
	}
	call.Args = append(call.Args, &g.view(acquires).pass)
	return nil
}

// Reads is gate.lua for a transaction: it returns the commands to send with its WATCH, and
// a function that takes their replies and returns errUnchecked if the server has changed.
func (g *Gate) Reads() (reads []Command, verify func([]*redis.Cmd) error) {
	if g.readings == nil {
		return nil, func([]*redis.Cmd) error { return nil }
	}
	v := g.view(true)
	reads = []Command{{"getrange", g.markKey, 0, markHead - 1}}
	for section, wanted := range map[string]bool{"replication": g.informed(), "stats": v.evictions, "memory": v.settings} {
		if wanted {
			reads = append(reads, Command{"info", section})
		}
	}
	return reads, func(replies []*redis.Cmd) error {
		r := reading{info: info{}}
		for _, reply := range replies[1:] {
			section, _ := reply.Text()
			maps.Copy(r.info, parseInfo(section))
		}
		r.mark, _ = replies[0].Text()
		if r.mark == "" || !strings.Contains(v.pass, v.stamp(r)) {
			return errUnchecked
		}
		return nil
	}
}

// RestoresUntil is the server's time, in milliseconds, until which holders may be put back.
func (g *Gate) RestoresUntil() int64 { return max(g.until.UnixMilli(), 0) }
