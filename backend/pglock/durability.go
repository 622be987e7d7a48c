package pglock

import (
	"net/url"
	"slices"
	"strconv"
)

// The ways in which an incarnation can lose a commit.
const (
	riskFsync    = "fsync"    // fsync is off
	riskCommit   = "commit"   // a client has synchronous_commit = off
	riskUnlogged = "unlogged" // a table is
	riskLocal    = "local"    // a client has synchronous_commit = local
	riskStandby  = "standby"  // a standby need not have it
)

// durabilityNote is the mark's note on an incarnation, from which the next one works out
// whether it has all its writes.
type durabilityNote struct {
	system   string // empty if the WAL cannot be seen
	timeline int64
	tables   int64
	crashed  int64
	risks    []string // sorted
}

func noteOf(r serverRun) durabilityNote {
	h := durabilityNote{system: r.system, timeline: r.timeline, tables: r.tables, crashed: r.crashed}
	for risk, present := range map[string]bool{
		riskFsync: r.fsyncOff, riskCommit: r.commit == "off", riskUnlogged: r.unlogged,
		riskLocal: r.commit == "local", riskStandby: !r.standbys.allSynchronous(),
	} {
		if present {
			h.risks = append(h.risks, risk)
		}
	}
	slices.Sort(h.risks)
	return h
}

// merge adds what other clients have noted of the same incarnation. Their risks stay, as
// they may come from their own settings. The standbys' risk can pass: a standby that has
// the note of that has all that was committed before it.
func (h durabilityNote) merge(stored durabilityNote) durabilityNote {
	risks := slices.DeleteFunc(h.risks, func(risk string) bool { return risk == riskStandby && h.system == "" })
	for _, risk := range stored.risks {
		if risk != riskStandby || h.system == "" {
			risks = append(risks, risk)
		}
	}
	if h.system == "" {
		h.system, h.timeline = stored.system, stored.timeline
	}
	slices.Sort(risks)
	h.risks = slices.Compact(risks)
	return h
}

func (h durabilityNote) has(risks ...string) bool {
	return slices.ContainsFunc(risks, func(risk string) bool { return slices.Contains(h.risks, risk) })
}

func (h durabilityNote) atRiskInCrash() bool { return h.has(riskFsync, riskCommit, riskUnlogged) }

func (h durabilityNote) sameTables(before durabilityNote) bool {
	return h.system != "" && h.system == before.system && h.tables == before.tables
}

func (h durabilityNote) sameServer(before durabilityNote) bool {
	return h.sameTables(before) && h.timeline == before.timeline
}

// continues reports whether h surely has all that the incarnation before committed. A
// restore to a point in time begins a timeline too, but has not streamed.
func (h durabilityNote) continues(before durabilityNote, streamed bool) bool {
	if h.sameServer(before) {
		stoppedCleanly := h.crashed == before.crashed && !before.has(riskFsync)
		return stoppedCleanly || !before.atRiskInCrash()
	}
	promoted := h.sameTables(before) && h.timeline == before.timeline+1 && streamed
	return promoted && !before.has(riskCommit, riskUnlogged, riskLocal, riskStandby)
}

func (h durabilityNote) String() string {
	number := func(n int64) []string { return []string{strconv.FormatInt(n, 10)} }
	return url.Values{"system": {h.system}, "timeline": number(h.timeline), "tables": number(h.tables), "crashed": number(h.crashed), "risk": h.risks}.Encode()
}

// parseNote leaves out what it cannot read, which then proves nothing.
func parseNote(text string) durabilityNote {
	fields, _ := url.ParseQuery(text)
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(fields.Get(name), 10, 64)
		return n
	}
	return durabilityNote{fields.Get("system"), number("timeline"), number("tables"), number("crashed"), fields["risk"]}
}
