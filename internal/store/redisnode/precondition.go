package redisnode

import (
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
)

const (
	// settingsEvery is how often an acquire also looks at what CONFIG SET or a new replica can change.
	settingsEvery = 100 * time.Millisecond

	// markHead is how much of a mark is compared: its times, and the start of its incarnation.
	markHead = 48
)

// errUnchecked says that a call did nothing, since its client has to check the server first.
var errUnchecked = errors.New("redis is not as it was when it was last checked")

// IsUnchecked is true of errUnchecked, and of the same from precondition.lua.
func IsUnchecked(err error) bool {
	return err != nil && (errors.Is(err, errUnchecked) || redis.HasErrorPrefix(err, "DIBSCHECK"))
}

// Precondition is what a client found when it last checked a shard. A call that may grant
// a lock carries it, and the script refuses the call if the server has changed since. That
// costs no round trip.
type Precondition struct {
	readings []reading // one, or one for each server behind a proxy
	markKey  string
	sharded  bool
	slots    slotRanges // in a cluster, those that the shard had
	replicas int        // that are connected

	// Nothing is granted before the end of a recovery or of evictions. until is that time
	// by the server's clock, and grantsFrom by this host's.
	until, grantsFrom time.Time
	evicting          error

	began            time.Time    // when the check began
	steady, thorough view         // for most calls, and for one each settingsEvery
	lookedAt         atomic.Int64 // when a call last took the thorough view, counted from began
}

// view is what a call looks at, and what it has to find.
type view struct {
	evictions, settings bool
	arg                 string // the argument of precondition.lua
}

var (
	notChecked = &Precondition{steady: view{arg: "?"}}

	// NoPrecondition is for a call that grants nothing new, and for a client without recoveries.
	NoPrecondition = &Precondition{steady: view{arg: "+"}}

	// NoGrants lets a release through without handing the lock on.
	NoGrants = &Precondition{steady: view{arg: "-"}}
)

// fingerprint is what precondition.lua builds.
func (v view) fingerprint(r reading) string {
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

// sameAs is true of preconditions that let the same calls through.
func (p *Precondition) sameAs(other *Precondition) bool { return p.thorough.arg == other.thorough.arg }

// informed reports whether the server answers INFO.
func (p *Precondition) informed() bool {
	return len(p.readings) > 0 && p.readings[0].info.history() != ""
}

func (p *Precondition) newView(evictions, settings bool) view {
	v := view{evictions: evictions, settings: settings && p.informed()}
	arg := []byte("p---")
	if p.readings[0].blind() {
		arg[0] = '-'
	}
	for i, looks := range []bool{p.informed(), v.evictions, v.settings, p.sharded} {
		if looks {
			arg[i] = "resc"[i]
		}
	}
	for _, r := range p.readings {
		arg = append(arg, v.fingerprint(r)...)
	}
	v.arg = string(arg)
	return v
}

// view returns what a call is to look at now.
func (p *Precondition) view(acquires bool) *view {
	if !acquires || p.readings == nil {
		return &p.steady
	}
	last, now := p.lookedAt.Load(), int64(time.Since(p.began))
	if now-last < int64(settingsEvery) || !p.lookedAt.CompareAndSwap(last, now) {
		return &p.steady
	}
	return &p.thorough
}

// Err says why nothing can be granted now: errUnchecked, a driver.RecoveryError, or that
// the server evicts.
func (p *Precondition) Err() error {
	switch {
	case p == notChecked:
		return errUnchecked
	case p == NoGrants:
		return &driver.RecoveryError{Left: time.Millisecond}
	case p.grantsFrom.IsZero():
		return nil
	}
	left := time.Until(p.grantsFrom)
	switch {
	case left <= 0:
		return nil
	case p.evicting != nil:
		return p.evicting
	}
	return &driver.RecoveryError{Left: left}
}

// Attach adds the arguments of precondition.lua to a call. If the call is to grant
// nothing, Attach returns why.
func (p *Precondition) Attach(call *Call, acquires bool) error {
	if err := p.Err(); err != nil && p != notChecked {
		call.Args = append(call.Args, &NoGrants.steady.arg)
		return err
	}
	if p.sharded {
		call.Args = append(call.Args, &p.markKey)
	} else if p.markKey != "" {
		call.Keys = append(call.Keys, p.markKey)
	}
	call.Args = append(call.Args, &p.view(acquires).arg)
	return nil
}

// Reads is precondition.lua for a transaction. It returns the commands to send with the
// WATCH, and a function that returns errUnchecked if their replies show a changed server.
func (p *Precondition) Reads() (reads []Command, verify func([]*redis.Cmd) error) {
	if p.readings == nil {
		return nil, func([]*redis.Cmd) error { return nil }
	}
	v := p.view(true)
	reads = []Command{{"getrange", p.markKey, 0, markHead - 1}}
	for section, wanted := range map[string]bool{"replication": p.informed(), "stats": v.evictions, "memory": v.settings} {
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
		if r.mark == "" || !strings.Contains(v.arg, v.fingerprint(r)) {
			return errUnchecked
		}
		return nil
	}
}

// RestoresUntil is the server's time, in milliseconds, until which holders may be put back.
func (p *Precondition) RestoresUntil() int64 { return max(p.until.UnixMilli(), 0) }
