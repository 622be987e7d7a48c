package redlock

import (
	"context"
	"errors"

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
	var onNode []*op
	var onNames []int
	top := int64(0)
	for i, o := range ops {
		top = max(top, o.token)
		if o.name == "" {
			onNode = append(onNode, o)
		} else {
			onNames = append(onNames, i)
		}
	}
	first := n.newCall(purpose, 0, checkStanding, n.store.epoch.Load(), append(onNode, surveyOp(top)))
	n.Run(ctx, first)
	header, err := n.readHeader(first)
	if err != nil {
		return nil, err
	}
	answers := make([]answer, len(ops))
	position := headerLength
	for i, o := range ops {
		answers[i] = header
		if o.name == "" {
			answers[i].value, answers[i].err = first.Result(position)
			position++
		}
	}
	if len(onNames) == 0 {
		return answers, nil
	}
	groups := n.Group(len(onNames), func(i int) string { return ops[onNames[i]].name })
	calls := make([]*redisnode.Call, len(groups))
	for g, group := range groups {
		together := make([]*op, len(group))
		for position, i := range group {
			together[position] = ops[onNames[i]]
		}
		calls[g] = n.newCall(purpose, n.Slot(together[0].name), header.standing.text, header.epoch, together)
	}
	n.Run(ctx, calls...)
	for g, group := range groups {
		// Renewals store nothing, so the failure of one need not be fenced as the node's.
		if calls[g].Err != nil && ops[onNames[group[0]]].args[0] != "renew" {
			return nil, calls[g].Err
		}
		for position, i := range group {
			a := &answers[onNames[i]]
			a.value, a.err = calls[g].Result(headerLength + position)
		}
	}
	epoch, err := n.epochSince(ctx, purpose, header)
	if err != nil {
		return nil, err
	}
	for _, i := range onNames {
		answers[i].epoch = epoch
	}
	return answers, nil
}

// epochSince returns the cluster's epoch now, if it has forgotten nothing since header.
func (n *node) epochSince(ctx context.Context, purpose redisnode.Purpose, header answer) (int64, error) {
	call := n.newCall(purpose, 0, checkStanding, header.epoch, nil)
	n.Run(ctx, call)
	after, err := n.readHeader(call)
	if err == nil && after.standing.incarnation != header.standing.incarnation {
		err = errRestartedMidway
	}
	return after.epoch, err
}
