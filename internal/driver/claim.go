package driver

import (
	"bytes"
	"time"
)

// Mode says whom a holder tolerates beside itself. The values are stored.
type Mode string

// The three modes.
const (
	Exclusive Mode = "exclusive"
	Shared    Mode = "shared"
	Permit    Mode = "permit"
)

// TurnBits is how far the client shifts a store's token to the left, to number
// the turns of one grant. A store's token is therefore below 2^57.
const TurnBits = 6

// ClientToken is the token that users see for one turn of a store's token.
func ClientToken(token int64, turn int) int64 { return token<<TurnBits + int64(turn) }

// SplitToken is the inverse of ClientToken.
func SplitToken(clientToken int64) (token int64, turn int) {
	return clientToken >> TurnBits, int(clientToken % (1 << TurnBits))
}

// Owner tells an operator who made a claim. The JSON form is stored.
type Owner struct {
	Host  string `json:"host"` // at most MaxLabel bytes of UTF-8
	PID   int    `json:"pid"`
	Label string `json:"label,omitempty"` // likewise; no control characters in either
}

// Request describes a claim. Only the fields from Sent on differ between the calls for one ID.
type Request struct {
	Name  string // at most MaxStoredName bytes of UTF-8, no NUL; compared byte for byte
	ID    string // IDLength characters of [0-9a-f]
	Mode  Mode
	Limit int // for Permit, otherwise 0
	TTL   time.Duration
	Owner Owner

	Wait    bool // take a place in the queue if the lock is busy
	Renewed bool // false under WithoutRenewal

	// Sent says when the client sent this call, on the client's own clock. The
	// store keeps it with the deadline that the call set and echoes it in a
	// HandOff, which thereby proves its own validity however late it arrives.
	// It is below 2^53.
	Sent int64

	// Placed, if not 0, tells Acquire that the call is only a poll: the place that the call
	// with this Sent left needs no heartbeat yet. A driver whose writes are dear may leave
	// such a place as it is, and then sets Reply.Unmoved.
	Placed int64

	// Brief tells Acquire to fail once BriefTimeout has passed, so that a caller who may
	// be cancelled can make the call itself. Such a failure may cost a connection, so
	// the client sets it only while the store answers much sooner.
	Brief bool

	// InDoubt tells Release that an Acquire for this claim went unanswered, and so
	// may still be on its way to the store.
	InDoubt bool

	// Replaces tells Record that it may write over a live record. A name's records are
	// written all with it or all without, and those with it have at most 8 KiB.
	Replaces bool
}

// MayReplace is the rule by which Record writes value over another claim's live record. A
// record never goes back to a value that sorts earlier, so a holder that was broken and
// then restored cannot undo what a later one recorded.
func (r Request) MayReplace(stored, value []byte) bool {
	return r.Replaces && bytes.Compare(value, stored) >= 0
}

// Transfer describes a change of holder. Its Request has the mode and limit of the
// holder that it replaces.
type Transfer struct {
	Request

	// From is the holder's ID. If that is ID too, it is as a replay. Otherwise an Acquire
	// for it that arrives late need not store anything.
	From string

	// TakeOver makes it a new grant, with the Request's owner and a new token.
	// Otherwise the holder keeps its own.
	TakeOver bool

	// Turn is the turn of the holder's latest token. Only a Transfer from a lease has it.
	Turn int
}

// PlaceTTL is how long the claim's place in the queue lasts after a heartbeat.
func (r Request) PlaceTTL() time.Duration { return min(r.TTL, MaxPlaceTTL) }

// Reply is the outcome of Acquire.
type Reply struct {
	Granted bool

	// Token, for an exclusive grant, is positive and above that of every earlier
	// grant of the name, even one that was cleaned away. Otherwise it is 0.
	Token int64

	// Turn is where the grant's turns begin. It is 0, except after a Transfer on a store whose
	// waiters have their tokens already. Token may then repeat, and the two rise as a pair.
	Turn int

	// TTL is set by a store that imposes its own in place of the request's.
	TTL time.Duration

	// Holder is one of those in the way, with its ID, where that is free to learn.
	Holder *Entry

	// RetryIn, if positive, is when the lock may come free without a signal: a
	// holder expires, or this driver has to poll. It can only bring the next
	// heartbeat forward.
	RetryIn time.Duration

	// Unmoved says that the claim still waits, with the deadline and the Sent of Request.Placed.
	Unmoved bool

	// Recovery, if positive, is how much longer the store grants nothing: see Recoverer.
	// The lock is then neither granted nor known to be busy.
	Recovery time.Duration
}

// Renewal is the outcome of renewing one claim. With no error and Held false,
// the claim is surely gone.
type Renewal struct {
	Held bool
	TTL  time.Duration // as in Reply
	Err  error
}

// Record is the stored outcome of a run. A live one has a Value.
type Record struct {
	Value     []byte
	Remaining time.Duration // by the store's clock
}

// HandOff tells a waiter that it now holds the lock, until the deadline that
// its place had.
type HandOff struct {
	ID    string
	Token int64
	Sent  int64
}

// Status is the live claims on one name.
type Status struct {
	Name    string
	Holders []Entry
	Waiters []Entry // in the order of service
}

// Entry is a claim as an operator sees it. Durations are by the store's clock.
type Entry struct {
	ID        string // empty for a foreign claim
	Mode      Mode
	Limit     int
	Token     int64
	Turn      int // as in Reply, or in the Transfer from a lease
	Owner     Owner
	Age       time.Duration // since the grant, a recovery that put it back, or joining the queue; 0 if unknown
	Remaining time.Duration // 0 if unknown or unlimited
	Foreign   bool          // written by something other than dibs

	// ForeignID tells a foreign claim from the next, where Owner.Label does not. It is
	// never shown, since it may be what lets its owner release the lock.
	ForeignID string
}
