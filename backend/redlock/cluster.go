package redlock

import (
	"context"
	"errors"
	"slices"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
)

var errRestartedMidway = errors.New("it restarted during the call")

// exchangeWithCluster first asks the shard that keeps the standing, and then
// tells that to the others. They may act much later, after a refill has read them,
// so their answers belong to the epoch that the first shard has afterwards.
func (n *node) exchangeWithCluster(ctx context.Context, purpose redisnode.Purpose, ops []*op) ([]answer, error) {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	var onNode, onNames []*op
	var places []int // of onNames in ops
	top := int64(0)
	for i, o := range ops {
		top = max(top, o.token)
		if o.name == "" {
			onNode = append(onNode, o)
		} else {
			onNames, places = append(onNames, o), append(places, i)
		}
	}
	first, err := n.runScript(ctx, purpose, checkStanding, n.store.epoch.Load(), append(onNode, surveyOp(top)))
	if err != nil {
		return nil, err
	}
	answers, header := first[:len(onNode)], first[len(onNode)]
	if len(onNames) == 0 {
		return answers, nil
	}
	groups := n.Group(len(onNames), func(i int) string { return onNames[i].name })
	calls := make([]*redisnode.Call, len(groups))
	for g, group := range groups {
		together := redisnode.Pick(onNames, group)
		calls[g] = n.newCall(purpose, n.Slot(together[0].name), header.standing.text, header.epoch, together)
	}
	n.Run(ctx, calls...)
	named := slices.Repeat([]answer{header}, len(onNames))
	for g, group := range groups {
		// Renewals store nothing, so the failure of one need not be fenced as the node's.
		if calls[g].Err != nil && onNames[group[0]].args[0] != "renew" {
			return nil, calls[g].Err
		}
		for position, i := range group {
			named[i].value, named[i].err = calls[g].Result(headerLength + position)
		}
	}
	after, err := n.runScript(ctx, purpose, checkStanding, header.epoch, []*op{surveyOp(0)})
	if err != nil {
		return nil, err
	}
	if after[0].standing.incarnation != header.standing.incarnation {
		return nil, errRestartedMidway
	}
	for i, a := range named {
		a.epoch = after[0].epoch
		answers = slices.Insert(answers, places[i], a)
	}
	return answers, nil
}
