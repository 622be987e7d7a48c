//go:build unix

package supervise

import (
	"encoding/json"
	"io"
	"time"
)

// keeperVariable holds the front's pid in the keeper's environment.
const keeperVariable = "DIBS_KEEPER_FOR"

type kind int

const (
	// From the keeper.
	granted  kind = iota // with Env
	finished             // the group needs no more guarding

	// From the front, with Asked. The keeper sends each back with Left. It says
	// nothing else unasked, so a stopped front never fills the pipe.
	mayStart
	mayGoOn
	mayResume

	// From the front.
	greeting  // the first, with Secret
	started   // with PID
	posting   // the front is forking the witness, until it says anything else
	posted    // the witness is there
	suspended // the command is stopped, and the front is about to be
	overdue   // the time that was left ran out, and the front killed the group
	exited    // with Status and Interrupted
)

// message is what the front and the keeper tell each other.
type message struct {
	Kind   kind
	Env    map[string]string
	Secret string

	// Left counts from Asked, which is on the front's clock, so a late answer
	// cannot stretch the lease.
	Asked time.Duration
	Left  time.Duration

	PID         int
	Status      int
	Interrupted bool
}

// link is one end of the pipes between the two.
type link struct {
	out      io.WriteCloser
	received chan message // closed once the other end is gone
}

func newLink(in io.Reader, out io.WriteCloser, onClose func()) link {
	l := link{out: out, received: make(chan message, 8)}
	go func() {
		defer onClose()
		defer close(l.received)
		for decoder := json.NewDecoder(in); ; {
			var m message
			if decoder.Decode(&m) != nil {
				return
			}
			l.received <- m
		}
	}()
	return l
}

// send ignores failure, which shows as the closing of received.
func (l link) send(m message) { _ = json.NewEncoder(l.out).Encode(m) }
