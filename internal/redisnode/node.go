package redisnode

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
)

// Node is one Redis under one prefix.
type Node struct {
	Keys
	Client redis.UniversalClient
}

// New wraps a caller's client, whose own timeouts are set aside: it may have none.
func New(client redis.UniversalClient, prefix string) (*Node, error) {
	if err := CheckPrefix(prefix); err != nil {
		return nil, err
	}
	n := &Node{Keys: Keys{prefix: prefix}, Client: client}
	switch client := client.(type) {
	case nil:
		return nil, driver.Invalidf("the Redis client is nil")
	case *redis.Client:
		n.Client = client.WithTimeout(driver.CallTimeout)
	case *redis.ClusterClient:
		n.sharded = true
	case *redis.Ring:
		return nil, driver.Invalidf("a redis.Ring moves keys when a shard fails, which would grant a lock twice")
	}
	return n, nil
}

// Script is Lua that opens with a comment on its arguments.
type Script struct{ source, digest string }

// NewScript joins the parts of a script.
func NewScript(parts ...string) *Script {
	source := strings.Join(parts, "\n")
	digest := sha1.Sum([]byte(source))
	return &Script{source, hex.EncodeToString(digest[:])}
}

// Call is one run of a script, on keys of one slot.
type Call struct {
	Script *Script
	Keys   []string
	Args   []any

	// TellUncached adds "uncached" to Args if the server lacks the script, as it
	// does after every restart.
	TellUncached bool

	Reply []any // scripts return an array
	Err   error
}

// sentOnce keeps go-redis from resending a command, which would hide from dibs
// that the first one may have run.
type sentOnce struct{ *redis.SliceCmd }

func (sentOnce) NoRetry() bool { return true }

func (c *Call) command(ctx context.Context, withSource bool) sentOnce {
	args := make([]any, 0, 3+len(c.Keys)+len(c.Args))
	if withSource {
		args = append(args, "eval", c.Script.source, len(c.Keys))
	} else {
		args = append(args, "evalsha", c.Script.digest, len(c.Keys))
	}
	args = append(args, c.Keys[0]) // a cluster client routes by it
	for i := 1; i < len(c.Keys); i++ {
		args = append(args, &c.Keys[i]) // a pointer spares an allocation
	}
	if args = append(args, c.Args...); withSource && c.TellUncached {
		args = append(args, "uncached")
	}
	cmd := redis.NewSliceCmd(ctx, args...)
	cmd.SetFirstKeyPos(3)
	return sentOnce{cmd}
}

// Run makes the calls in one round trip to each server, or two where the script
// cache was emptied. It takes at most driver.CallTimeout.
func (n *Node) Run(ctx context.Context, calls ...*Call) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	n.send(ctx, calls, false)
	var uncached []*Call
	for _, call := range calls {
		if call.Err != nil && redis.HasErrorPrefix(call.Err, "NOSCRIPT") {
			uncached = append(uncached, call)
		}
	}
	if uncached != nil {
		n.send(ctx, uncached, true)
	}
}

func (n *Node) send(ctx context.Context, calls []*Call, withSource bool) {
	if len(calls) == 1 {
		cmd := calls[0].command(ctx, withSource)
		_ = n.Client.Process(ctx, cmd)
		calls[0].Reply, calls[0].Err = cmd.Result()
		return
	}
	pipeline := n.Client.Pipeline()
	cmds := make([]sentOnce, len(calls))
	for i, call := range calls {
		cmds[i] = call.command(ctx, withSource)
		_ = pipeline.Process(ctx, cmds[i])
	}
	_, _ = pipeline.Exec(ctx)
	for i, call := range calls {
		call.Reply, call.Err = cmds[i].Result()
	}
}

// Result returns the ith element of the reply. A script that serves many names
// reports a failure on one of them as an error element.
func (c *Call) Result(i int) (any, error) {
	if c.Err != nil {
		return nil, c.Err
	}
	if i >= len(c.Reply) {
		return nil, Unexpected(c.Reply)
	}
	err, failed := c.Reply[i].(error)
	if !failed {
		return c.Reply[i], nil
	}
	var format int
	if _, scanErr := fmt.Sscanf(err.Error(), "DIBSFORMAT %d", &format); scanErr == nil {
		return nil, driver.NewerFormat("the lock", format, Format)
	}
	return nil, err
}

// Flag is Result for an element that is 1 or 0.
func (c *Call) Flag(i int) (bool, error) {
	result, err := c.Result(i)
	number, ok := result.(int64)
	if err == nil && !ok {
		err = Unexpected(result)
	}
	return number == 1, err
}
