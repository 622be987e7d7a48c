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
	n := durabilityNote{system: r.system, timeline: r.timeline, tables: r.tables, crashed: r.crashed}
	for risk, present := range map[string]bool{
		riskFsync: r.fsyncOff, riskCommit: r.commit == "off", riskUnlogged: r.unlogged,
		riskLocal: r.commit == "local", riskStandby: !r.standbys.allSynchronous(),
	} {
		if present {
			n.risks = append(n.risks, risk)
		}
	}
	slices.Sort(n.risks)
	return n
}

// merge adds what other clients have noted of the same incarnation. Their risks stay, as they may
// come from those clients' own settings. Only riskStandby can end: a standby that has received the
// note without it also has all that was committed before that note.
func (n durabilityNote) merge(stored durabilityNote) durabilityNote {
	risks := slices.DeleteFunc(n.risks, func(risk string) bool { return risk == riskStandby && n.system == "" })
	for _, risk := range stored.risks {
		if risk != riskStandby || n.system == "" {
			risks = append(risks, risk)
		}
	}
	if n.system == "" {
		n.system, n.timeline = stored.system, stored.timeline
	}
	slices.Sort(risks)
	n.risks = slices.Compact(risks)
	return n
}

func (n durabilityNote) has(risks ...string) bool {
	return slices.ContainsFunc(risks, func(risk string) bool { return slices.Contains(n.risks, risk) })
}

func (n durabilityNote) atRiskInCrash() bool { return n.has(riskFsync, riskCommit, riskUnlogged) }

func (n durabilityNote) sameTables(before durabilityNote) bool {
	return n.system != "" && n.system == before.system && n.tables == before.tables
}

func (n durabilityNote) sameServer(before durabilityNote) bool {
	return n.sameTables(before) && n.timeline == before.timeline
}

// continues reports whether n surely has all that the incarnation before committed. A
// restore to a point in time begins a timeline too, but has not streamed.
func (n durabilityNote) continues(before durabilityNote, streamed bool) bool {
	if n.sameServer(before) {
		stoppedCleanly := n.crashed == before.crashed && !before.has(riskFsync)
		return stoppedCleanly || !before.atRiskInCrash()
	}
	promoted := n.sameTables(before) && n.timeline == before.timeline+1 && streamed
	return promoted && !before.has(riskCommit, riskUnlogged, riskLocal, riskStandby)
}

func (n durabilityNote) String() string {
	number := func(value int64) []string { return []string{strconv.FormatInt(value, 10)} }
	return url.Values{"system": {n.system}, "timeline": number(n.timeline), "tables": number(n.tables), "crashed": number(n.crashed), "risk": n.risks}.Encode()
}

// parseNote leaves out what it cannot read, which then proves nothing.
func parseNote(text string) durabilityNote {
	fields, _ := url.ParseQuery(text)
	number := func(name string) int64 {
		value, _ := strconv.ParseInt(fields.Get(name), 10, 64)
		return value
	}
	return durabilityNote{fields.Get("system"), number("timeline"), number("tables"), number("crashed"), fields["risk"]}
}
