package redlock

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Forget needs every node, since the next holder would adopt a copy that survived.
func (s *store) Forget(ctx context.Context, name string) (bool, error) {
	answers, err := s.askEveryNode(ctx, s.resultOp("recall", name))
	if err != nil {
		return false, driver.NotSent(err)
	}
	r, err := read(len(s.nodes), answers)
	if err != nil || r.latest == nil {
		return false, err
	}
	chosen := cmp.Or(r.chosen, &result{})
	_, err = s.askEveryNode(ctx, s.resultOp("forget", name, r.latest.ballot, strconv.FormatInt(chosen.ballot, 10)+" "+chosen.runner))
	return err == nil, err
}

func (s *store) askEveryNode(ctx context.Context, o *op) ([]answer, error) {
	const timeout = driver.CallTimeout / 2 // there are two rounds
	if err := s.firstSurvey(ctx); err != nil {
		return nil, err
	}
	p := s.newPoll(time.Now().Add(timeout), anyEpoch).broadcast(o).waitForAll(ctx, timeout)
	if len(p.answers) < len(s.nodes) {
		return nil, p.shortOf(ctx, "forgetting a key needs all")
	}
	return p.answers, s.refusal()
}
