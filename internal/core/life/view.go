package life

import "time"

// State returns how far the claim has come.
func (m *Machine) State() State { return m.state }

// Due returns when the machine wants its next Tick, or Never.
func (m *Machine) Due() Time { return m.due }

// IsDue reports whether to Tick now. Renewals that are nearly due come along with
// others, to fill the round trip.
func (m *Machine) IsDue(now Time) bool {
	return m.due <= now || m.state == Held && m.due < m.endsAt() && m.due-now <= m.hold.ttl/20
}

// Calling reports whether it has asked for an Acquire or a Release that has not ended.
func (m *Machine) Calling() bool { return m.call != noCall }

// Token returns the store's token for the grant.
func (m *Machine) Token() int64 { return m.hold.token }

// Turn returns the turn of that token at which the grant began.
func (m *Machine) Turn() int { return int(m.hold.turn) }

// GrantedTTL returns the TTL that the store last gave.
func (m *Machine) GrantedTTL() time.Duration { return m.hold.ttl }

// ConfirmedAt returns when the request was sent by which it holds its lock. It is for a claim that is Held.
func (m *Machine) ConfirmedAt() Time { return m.hold.validUntil - validUntil(0, m.hold.ttl) }

// ValidAt reports whether the claim surely holds its lock then.
func (m *Machine) ValidAt(now Time) bool { return m.state == Held && now < m.endsAt() }

// FreshAt reports whether the claim has the lock or a place then, with over half of its time left.
func (m *Machine) FreshAt(now Time) bool {
	if m.state == Queued {
		return now-m.wait.queuedAt < m.PlaceTTL/2
	}
	return m.ValidAt(now) && now-m.ConfirmedAt() < m.hold.ttl/2
}

// PlacedAt returns when the last heartbeat was sent, if the Acquire that is under way comes
// before the next is due. Otherwise it returns 0.
func (m *Machine) PlacedAt() Time {
	if w := m.wait; m.state == Queued && w.sent < w.queuedAt+m.heartbeatInterval() {
		return w.queuedAt
	}
	return 0
}

// ValidUntil returns the end of its validity, as far as it has been renewed.
func (m *Machine) ValidUntil() Time { return min(m.hold.validUntil, m.hold.holdUntil) }

// InDoubt reports whether its removal has to leave a tombstone.
func (m *Machine) InDoubt() bool { return m.footprint == inDoubt }

// Overdue reports whether it holds its lock, and waits for a renewal.
func (m *Machine) Overdue() bool { return m.state == Held && m.hold.overdue }

// Retrying reports whether its removal has failed, and is still being tried.
func (m *Machine) Retrying() bool { return m.state == Leaving && m.giveUpAt != 0 }

// Active reports whether it may still use the store without being asked to.
func (m *Machine) Active() bool { return m.state != Lost && m.state != Gone }
