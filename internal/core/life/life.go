// Package life is a claim's life, from its first request to its removal, as one
// state machine. It does no I/O and reads no clock: time and the store's replies
// are events, and each step says what to do next. docs/design.md draws it.
package life

import "time"

// State is how far a claim has come. It only ever grows.
type State uint8

// The states.
const (
	Asking  State = iota // the store has not answered yet
	Queued               // it has a place in the store's queue
	Held                 // it holds the lock
	Lost                 // its leases have ended, but their work may still run
	Leaving              // nobody wants it, and the store may still have it
	Gone
)

const (
	// pollInterval bounds what a lost signal costs the head of a line.
	pollInterval = time.Second

	// maxStaleGrants is how often a grant that arrives half spent is asked for
	// again before the store counts as too slow for the TTL.
	maxStaleGrants = 2
)

// Terms is what a claim asks for, as far as its life depends on it.
type Terms struct {
	TTL, PlaceTTL time.Duration
	MaxHold       time.Duration // 0 for no limit
	Waits         bool
	Renewed       bool
}

// progress is where a claim's Acquire or Release is. It has one at a time, so a
// removal never overtakes a request that will be answered (G9).
type progress uint8

const (
	noCall progress = iota
	acquireRequested
	acquireUnderWay
	releaseRequested
)

// footprint is what the store may have of a claim. It only ever grows.
type footprint uint8

const (
	nothing footprint = iota
	stored
	inDoubt // and a request may still arrive
)

// Machine is one claim's life. The first Look starts it.
//
// Its state and its footprint only ever grow, and it has at most one Acquire or Release at
// a time. While it is Active, it has a call or a due time, unless its news has just asked
// the client to abandon it. It is valid for less long than the store keeps its lock (G6).
type Machine struct {
	Terms
	state     State
	call      progress
	footprint footprint
	failures  uint8 // in a row
	due       Time

	wait *wait // while Asking or Queued
	hold hold  // from Held on

	retryAt, giveUpAt Time // of a removal that failed
}

type wait struct {
	sent           Time  // of the last call
	queuedAt       Time  // sent, of the last call that gave it a place, or a full time there
	beatAt, pollAt Time  // when to call: to keep its place, and if it heads its line
	signal         Event // one that came during the call; a Look if none did
	stale          uint8
}

type hold struct {
	token      int64
	ttl        time.Duration // as the store last granted it
	renewAt    Time
	validUntil Time
	endsEarly  time.Duration // how much sooner than that it ends
	holdUntil  Time          // by MaxHold
	overdue    bool          // a renewal was asked for, and none has succeeded since
	turn       uint8         // the token's first
}

// New returns a claim that has asked for nothing yet.
func New(terms Terms) Machine { return Machine{Terms: terms, due: Never, wait: &wait{}} }

// Trace, which only the simulation sets, hears of every step.
var Trace func(before State, kind Kind, after State)

// Step takes in one event.
func (m *Machine) Step(at Situation, event Event) Effect {
	if before := m.state; Trace != nil {
		defer func() { Trace(before, event.Kind, m.state) }()
	}
	m.due = Never
	switch m.state {
	case Asking, Queued:
		return m.whileWaiting(at, event)
	case Held:
		return m.whileHeld(at, event)
	case Lost:
		if event.Kind == Released {
			return m.leave() // the store has it still, if only the replies were lost
		}
	case Leaving:
		return m.whileLeaving(at, event)
	}
	return Effect{}
}

func (m *Machine) whileWaiting(at Situation, event Event) (effect Effect) {
	w := m.wait
	switch event.Kind {
	case Sending:
		m.call, w.sent, w.signal = acquireUnderWay, at.Now, Event{}
	case Abandoned:
		return m.leave()
	case Woken, HandedOff:
		w.signal = event
	case Granted:
		m.endAcquire(event)
		ttl := m.ttlOf(event)
		left := validUntil(w.sent, ttl) - at.Now
		if left < ttl/2 && w.stale < maxStaleGrants {
			w.stale, w.beatAt, w.pollAt, w.signal = w.stale+1, 0, 0, Event{}
			break
		} else if left <= 0 {
			return Effect{News: TooSlow}
		}
		m.win(at, event, w.sent, ttl)
		return Effect{News: Won}
	case Busy:
		m.endAcquire(event)
		if !m.Waits {
			return Effect{News: TurnedAway}
		}
		m.planHeartbeat(at, event)
		effect.News = Placed
	case Recovering:
		m.endAcquire(event)
		m.planHeartbeat(at, event)
		effect.News = Deferred
	case Failed:
		m.endAcquire(event)
		w.beatAt, effect.News = at.Now+min(m.backOff(at), m.PlaceTTL/6), Trouble
		w.pollAt = w.beatAt
	case CutShort:
		m.endAcquire(event)
	case Refused:
		m.endAcquire(event)
		return Effect{News: Rejected}
	}
	if m.call == acquireUnderWay {
		return effect
	}

	if m.trusts(at, w.signal) {
		effect = Effect{News: Won}
		if m.call == acquireRequested {
			effect.Call = Cancel
		}
		m.win(at, w.signal, w.signal.Sent, m.PlaceTTL)
		return effect
	}
	next := w.beatAt
	if at.Head || !m.Waits { // each call moves the whole queue along
		next = w.pollAt
	}
	switch {
	case m.call == acquireRequested:
	case next <= at.Now || w.signal.Kind != Look:
		m.call, effect.Call = acquireRequested, Acquire
	default:
		m.due = next
	}
	w.signal = Event{}
	return effect
}

// planHeartbeat follows an answer that is no grant.
func (m *Machine) planHeartbeat(at Situation, answer Event) {
	w := m.wait
	m.failures = 0
	if m.Waits {
		m.state = Queued
	}
	if !answer.Unmoved {
		w.queuedAt = w.sent
	}
	w.beatAt = w.queuedAt + m.heartbeatInterval()
	w.pollAt = min(w.beatAt, w.sent+pollInterval)
	if answer.RetryIn > 0 {
		w.pollAt = min(w.pollAt, at.Now+answer.RetryIn+time.Millisecond)
	}
}

func (m *Machine) heartbeatInterval() time.Duration { return m.PlaceTTL / 3 }

// Doubt notes that a request to put the holder back went unanswered, and may yet arrive.
func (m *Machine) Doubt() { m.footprint = inDoubt }

// trusts reports whether a hand-off is as good as a grant whose renewal is not yet
// late. Any other is confirmed by the next call, with a full TTL.
func (m *Machine) trusts(at Situation, signal Event) bool {
	return signal.Kind == HandedOff && m.Renewed && m.footprint != nothing &&
		signal.Sent >= m.wait.queuedAt.Truncate(time.Microsecond) && signal.Sent <= m.wait.sent &&
		validUntil(signal.Sent, m.PlaceTTL)-at.Now >= m.TTL*3/5
}

func (m *Machine) endAcquire(event Event) {
	m.call = noCall
	if event.Unanswered {
		m.footprint = inDoubt
	} else if event.Kind == Granted || m.Waits && (event.Kind == Busy || event.Kind == Recovering) {
		m.footprint = max(m.footprint, stored)
	}
}

func (m *Machine) win(at Situation, grant Event, sent Time, ttl time.Duration) {
	m.state, m.call, m.wait = Held, noCall, nil
	m.hold.token, m.hold.turn = grant.Token, grant.Turn
	m.extend(sent, ttl)
	m.beginHold(at)
	m.planHold(at)
}

func (m *Machine) beginHold(at Situation) {
	m.hold.holdUntil = Never
	if m.MaxHold > 0 {
		m.hold.holdUntil = at.Now + min(m.MaxHold, Never-at.Now)
	}
}

func (m *Machine) whileHeld(at Situation, event Event) (effect Effect) {
	h := &m.hold
	switch {
	case event.Kind == Released || event.Kind == Abandoned:
		return m.leave()
	case at.Now >= h.holdUntil:
		return m.lose(at, Overheld)
	case at.Now >= m.endsAt(): // a late answer revives nothing
		return m.lose(at, Expired)
	}
	switch event.Kind {
	case Missing:
		return m.lose(at, Dropped)
	case Detached:
		return m.lose(at, NoNews)
	case Passed:
		m.beginHold(at)
	case Tick:
		if m.renews(at) {
			// A call that hangs is repeated without waiting for it.
			h.renewAt, h.overdue, effect.Call = at.Now+h.ttl/6, true, Renew
			h.endsEarly = max(h.endsEarly, min(at.Teardown, h.ttl/4))
		}
	case Renewed:
		if ttl := m.ttlOf(event); ttl < h.ttl || validUntil(event.Sent, ttl) >= h.validUntil { // or a later one overtook it
			m.extend(event.Sent, ttl)
		}
	case RenewalFailed:
		h.renewAt, effect.News = min(h.renewAt, at.Now+min(m.backOff(at), h.ttl/6)), Unrenewed
	}
	m.planHold(at)
	return effect
}

// extend notes that the store gave ttl in answer to a request sent then.
func (m *Machine) extend(sent Time, ttl time.Duration) {
	h := &m.hold
	h.ttl, h.validUntil, h.renewAt = ttl, validUntil(sent, ttl), sent+ttl/3
	h.endsEarly, h.overdue, m.failures = 0, false, 0
}

func (m *Machine) planHold(at Situation) {
	m.due = m.endsAt()
	if m.renews(at) {
		m.due = min(m.due, m.hold.renewAt)
	}
}

func (m *Machine) renews(at Situation) bool {
	return m.Renewed && !at.Closed && m.hold.validUntil < m.hold.holdUntil
}

func (m *Machine) endsAt() Time { return min(m.hold.validUntil-m.hold.endsEarly, m.hold.holdUntil) }

func (m *Machine) lose(at Situation, why News) Effect {
	m.state, m.hold.validUntil = Lost, min(m.hold.validUntil, at.Now)
	return Effect{News: why}
}

func (m *Machine) leave() (effect Effect) {
	m.state, m.wait, m.failures = Leaving, nil, 0
	switch {
	case m.call == acquireUnderWay:
		return Effect{Call: Cancel}
	case m.footprint != nothing:
		m.call = releaseRequested
		return Effect{Call: Release}
	case m.call == acquireRequested:
		effect.Call = Cancel
	}
	m.state, m.call, effect.News = Gone, noCall, Left
	return effect
}

func (m *Machine) whileLeaving(at Situation, event Event) (effect Effect) {
	ended := event.Kind >= Granted && event.Kind <= CutShort
	switch {
	case m.call == acquireUnderWay && ended:
		m.endAcquire(event)
		return m.leave()
	case m.call == releaseRequested && event.Kind == Failed:
		// Beyond a bound, an outage leaves claims that never held their lock to expire.
		if m.giveUpAt == 0 && (m.hold.ttl > 0 || !at.Backlog) {
			m.giveUpAt, m.failures = at.Now+m.TTL, 2
		}
		m.call, m.retryAt, effect.News = noCall, at.Now+m.backOff(at), Left
	case m.call == releaseRequested && (event.Kind == Removed || event.Kind == Refused):
		m.call, m.giveUpAt, effect.News = noCall, 0, Left
	}
	switch {
	case m.call != noCall:
	case at.Closed || m.retryAt >= m.giveUpAt:
		m.state = Gone
	case m.retryAt <= at.Now:
		m.call, effect.Call = releaseRequested, Release
	default:
		m.due = m.retryAt
	}
	return effect
}
