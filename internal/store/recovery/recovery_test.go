package recovery

import (
	"context"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

// slowServer does something else before its next answer arrives.
type slowServer struct {
	seen      lockstate.Observation
	meanwhile func()
}

func (s *slowServer) Observe(context.Context) (lockstate.Observation, error) {
	seen, meanwhile := s.seen, s.meanwhile
	s.meanwhile = nil
	if meanwhile != nil {
		meanwhile()
	}
	return seen, nil
}

func (s *slowServer) SwapMark(_ context.Context, seen lockstate.Observation, next lockstate.Mark) (bool, error) {
	if s.seen.Mark != seen.Mark {
		return false, nil
	}
	s.seen.Mark = next
	return true, nil
}

func TestG13_ASlowCheckDoesNotUndoALaterOne(t *testing.T) {
	now := time.UnixMilli(1800000000000)
	for name, change := range map[string]func(*lockstate.Observation){
		"a failover":                func(seen *lockstate.Observation) { seen.Incarnation = "b" },
		"another client's recovery": func(seen *lockstate.Observation) { seen.Mark.Until = now.Add(time.Minute) },
	} {
		tracker, server := NewTracker(time.Minute, driver.NopListener("")), &slowServer{seen: lockstate.Observation{Now: now, Incarnation: "a"}}
		check := func() {
			if _, err := tracker.Check(t.Context(), server); err != nil {
				t.Fatal(err)
			}
		}
		check()
		server.meanwhile = func() {
			change(&server.seen)
			check()
		}
		check()
		if left := tracker.Remembered().Recovery(now); left != time.Minute {
			t.Errorf("after %s, %v of the recovery is left", name, left)
		}
	}
}
