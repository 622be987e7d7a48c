package driver

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// DefaultRecovery is how long a store that may have forgotten writes grants nothing
	// new. It is the default TTL, so a default lease ends before anyone else can have its lock.
	DefaultRecovery = 15 * time.Second

	// MinRecovery and MaxRecovery bound a recovery time other than 0, as they do a TTL.
	MinRecovery = 100 * time.Millisecond
	MaxRecovery = 24 * time.Hour
)

// Recoverer is the part of a Driver that needs Capabilities.Recovery. It is for a store
// that can forget writes that it has acknowledged, in a restart or a failover (G13).
//
// An incarnation is a stretch of a store's life in which it forgets nothing. The store
// keeps a mark, which names the last incarnation that a client saw and the end of any
// recovery. A backend only says which incarnation it is, and keeps the mark:
// lockstate.Mark.Update decides when a recovery begins, and package recovery applies that.
//
// Two rules bind all methods of the driver, without a further round trip in a steady call:
//
//   - No call of this client grants or hands on a lock in an incarnation that this client
//     has not checked. A connection that a pool has quietly replaced may lead to a new one.
//   - While the mark shows a recovery, whoever began it, nothing is granted or handed on.
//     Acquire and a Transfer that takes over set Reply.Recovery, and Break returns a
//     RecoveryError. Places in queues are kept, and all other calls work as ever.
type Recoverer interface {
	// CheckIncarnation begins a recovery if one is due, and tells the client of one that
	// it has not heard of. A client calls it each second while it holds a lock, and often
	// while it fails. It takes the route of a renewal (G10), and writes only a change.
	CheckIncarnation(ctx context.Context) error

	// Restore checks the incarnation, and puts holders back as lockstate.State.Restore
	// does: only during a recovery, and never one that has a tombstone. Later tokens are
	// above theirs. It is as durable as a grant, takes the route of a renewal, and
	// carries up to MaxRenewals. The results match holders by index.
	Restore(ctx context.Context, holders []Holder) []Renewal
}

// Holder is a claim that has won its lock, as its client remembers it. Its TTL is the
// time that it has left, and at least a millisecond.
type Holder struct {
	Request
	Token int64 // as in Reply
}

// RecoveryError says that the store grants nothing for now. It matches ErrUnavailable.
type RecoveryError struct{ Left time.Duration }

func (e *RecoveryError) Error() string {
	return fmt.Sprintf("%v: it may have forgotten locks in a restart or a failover, and grants none for another %v while their holders put them back",
		ErrUnavailable, max(e.Left.Round(MinRecovery), MinRecovery))
}

func (e *RecoveryError) Unwrap() error { return ErrUnavailable }

// IsRecovery reports whether err is a RecoveryError.
func IsRecovery(err error) bool {
	_, is := errors.AsType[*RecoveryError](err)
	return is
}

// CheckRecovery returns an ErrInvalid unless d is fit to be a recovery time.
func CheckRecovery(d time.Duration) error {
	if d != 0 && (d < MinRecovery || d > MaxRecovery) {
		return Invalidf("recovery is %v, and must be from 100ms to 24h, or 0 to turn it off", d)
	}
	return nil
}

// ParseRecovery reads the value of a URL's recovery parameter.
func ParseRecovery(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, Invalidf("recovery must be a duration with its unit, such as 30s or 2m, or 0 to turn it off")
	}
	return d, CheckRecovery(d)
}
