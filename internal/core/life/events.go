package life

import (
	"math"
	"time"
)

// Time is an instant on the client's monotonic clock. It is positive.
type Time = time.Duration

// Never is the Time that does not come.
const Never Time = math.MaxInt64

// Situation is what a step has to know of the world around the claim.
type Situation struct {
	Now      Time
	Head     bool          // its waiter is first in its client's line
	Closed   bool          // the client is closing
	Backlog  bool          // too many removals are being retried already
	Teardown time.Duration // how long it would take to end all leases whose renewal is overdue
	Jitter   float64       // from 0 to 1, to spread retries out
}

// Event is something that happened to a claim.
type Event struct {
	Kind Kind

	Sent    Time          // of the request behind a HandedOff or a Renewed
	Token   int64         // of a Granted or a HandedOff
	TTL     time.Duration // of a Granted or a Renewed, if the store imposed its own
	RetryIn time.Duration // of a Busy or a Recovering
	Turn    uint8         // of a Granted: the first turn of its token
	Unmoved bool          // of a Busy: the store left the place as it was at PlacedAt

	// Unanswered says that a try of the Acquire that ended may still reach the store.
	Unanswered bool
}

// Kind tells events apart. One that means nothing in a state is ignored there.
type Kind uint8

// The kinds of event.
const (
	// Time and the client.
	Look      Kind = iota // the situation may have changed
	Tick                  // the machine is due
	Sending               // the Acquire that it asked for leaves
	Abandoned             // nobody waits for it any more
	Passed                // it goes to the next local waiter
	Detached              // its lock goes to a ticket
	Released              // its last lease was released

	// Signals.
	Woken
	HandedOff

	// The end of an Acquire, or of a Release.
	Granted
	Busy
	Recovering // the store grants nothing for now
	Removed
	Failed   // trying again may help
	Refused  // it will not
	CutShort // a brief call failed, which says little of the store

	// The end of a renewal.
	Renewed
	RenewalFailed
	Missing
)

// Effect is what the client has to do after a step.
type Effect struct {
	Call Call
	News News
}

// Call is a request for I/O.
type Call uint8

// The calls. An Acquire or a Release replaces any call that has not left yet.
const (
	NoCall Call = iota
	Acquire
	Renew
	Release
	Cancel // the Acquire is not wanted: drop it, unless it has left
)

// News is what those who wait for a claim, or hold it, have to hear.
type News uint8

// The news.
const (
	NoNews News = iota

	Placed     // the store has it in its queue
	TurnedAway // the lock is busy, and the claim does not wait
	Deferred   // the store is recovering, and will be asked again
	Trouble    // a call failed, and will be made again
	Rejected   // the store refuses it
	TooSlow    // its grants arrive spent
	Won

	Unrenewed // a renewal failed, and will be made again
	Expired
	Dropped  // the store no longer has it
	Overheld // its MaxHold has passed

	Left // its removal was tried, or it needed none
)
