package redlock

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/store/redisnode"
)

// standing says whether a node can be trusted to remember its votes.
type standing struct {
	text        string
	voting      bool
	blank       bool     // it lost everything, or is new
	incarnation string   // changes whenever it may have forgotten
	run         string   // the server's run_id, or "-"
	floor       int64    // no token from before its admission is higher
	peers       []string // the incarnations that were refilled with it

	founder       bool      // it was admitted as one of a new set
	since         time.Time // on the node's clock, as is the next
	recoversUntil time.Time // zero unless it recovers
}

// These are stored among a standing's peers, where earlier releases take them for
// incarnations and so ignore them.
const (
	founderMark  = "new"
	recoveryMark = ",until:"
)

func parseStanding(text string) (*standing, error) {
	if err := redisnode.CheckFormat("the node's state", text); err != nil {
		return nil, err
	}
	fields := strings.Fields(text)
	if len(fields) == 7 && fields[0] == "dibs1" {
		if floor, err := strconv.ParseInt(fields[5], 10, 64); err == nil {
			s := &standing{text: text, voting: fields[1] == "voting", blank: fields[1] == "blank", incarnation: fields[2], run: fields[4], floor: floor}
			peers, until, _ := strings.Cut(fields[6], recoveryMark)
			s.peers, s.since, s.recoversUntil = strings.Split(peers, ","), parseMillis(fields[3]), parseMillis(until)
			s.founder = slices.Contains(s.peers, founderMark)
			return s, nil
		}
	}
	return nil, errors.New("the node's state holds something that dibs did not write")
}

func parseMillis(text string) time.Time {
	millis, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}

func (a *standing) sameServer(b *standing) bool {
	return a != nil && b != nil && (a.incarnation == b.incarnation || a.run != "-" && a.run == b.run)
}
