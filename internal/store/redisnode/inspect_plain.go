package redisnode

import (
	"context"
	"slices"
	"strconv"
	"time"
)

// inspectWithoutScript gives each call the reply that inspect.lua would.
func (n *Node) inspectWithoutScript(ctx context.Context, calls []*Call) {
	InParallel(calls, func(call *Call) {
		reads := []Command{{"time"}}
		for keys := range slices.Chunk(call.Keys, 3) {
			reads = append(reads, Command{"getrange", keys[0], 0, 8191}, Command{"pttl", keys[0]},
				Command{"zrange", keys[1], 0, -1, "withscores"}, Command{"hgetall", keys[2]})
		}
		call.Err = n.Transact(ctx, Ordinary, call.Keys[0], func(s *Session) error {
			results, err := s.Commit(false, reads...)
			if err != nil {
				return err
			}
			now, err := ParseTime(results[0])
			call.Reply = []any{now.UnixMilli()}
			for lock := range slices.Chunk(results[1:], 4) {
				call.Reply = append(call.Reply, []any{lock[0], lock[1], Flatten(lock[2]), Flatten(lock[3])})
			}
			return err
		})
	})
}

// Flatten turns the maps, pairs and numbers of RESP3 into the list of strings of RESP2.
func Flatten(reply any) (items []any) {
	switch reply := reply.(type) {
	case map[any]any:
		for key, value := range reply {
			items = append(items, key, value)
		}
	case []any:
		for _, item := range reply {
			items = append(items, Flatten(item)...)
		}
	case float64:
		items = []any{strconv.FormatFloat(reply, 'f', -1, 64)}
	case string:
		items = []any{reply}
	}
	return items
}

// ParseTime reads the reply to TIME.
func ParseTime(reply any) (time.Time, error) {
	for secondsText, microsText := range pairs(reply) {
		seconds, _ := strconv.ParseInt(secondsText, 10, 64)
		micros, _ := strconv.ParseInt(microsText, 10, 64)
		return time.Unix(seconds, micros*1000), nil
	}
	return time.Time{}, Unexpected(reply)
}
