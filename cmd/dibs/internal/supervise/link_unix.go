//go:build unix

package supervise

import (
	"encoding/json"
	"io"
	"time"
)

// renewerVariable holds the supervisor's pid in the renewer's environment, which is how the renewer knows its
// role. dibs may be upgraded between the starts of the two processes. So this name, the numbers of the kinds
// and the field names of message must not change.
const renewerVariable = "DIBS_KEEPER_FOR"

type kind int

const (
	// From the renewer.
	msgGranted  kind = iota // with Env
	msgFinished             // the run is over, so the supervisor must no longer kill the command's group

	// Questions from the supervisor, with Asked. The renewer sends each back with Left. It sends nothing
	// periodically, so the pipe cannot fill while the supervisor is stopped.
	msgMayStart
	msgMayContinue
	msgMayResume

	// From the supervisor.
	msgHello     // the first, with Secret and Ticket
	msgStarted   // with PID
	msgForking   // the supervisor is forking the monitor; any later message means that it has done so
	msgForked    // the fork has returned
	msgSuspended // the command is stopped, and the supervisor is about to be
	msgExpired   // the time that was left ran out, and the supervisor killed the group
	msgExited    // with Status and Interrupted
)

// message is what the supervisor and the renewer tell each other.
type message struct {
	Kind   kind
	Env    map[string]string
	Secret string // the store's credentials
	Ticket string

	// Left counts from Asked, which is on the supervisor's clock, so a late answer
	// cannot stretch the lease.
	Asked time.Duration
	Left  time.Duration

	PID         int
	Status      int
	Interrupted bool
}

// link is one end of the pipes between the supervisor and the renewer.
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

// send ignores errors: if the other process is gone, received is closed.
func (l link) send(m message) { _ = json.NewEncoder(l.out).Encode(m) }
