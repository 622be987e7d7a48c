package redisnode

import (
	"context"
	"reflect"

	"github.com/redis/go-redis/v9"
)

// Unwrap returns the go-redis client that client embeds, as the types of tracing
// libraries do, or client itself if none shows. It takes reflection: a type that
// embeds the interface has no method that tells a cluster from one server.
func Unwrap(client redis.UniversalClient) redis.UniversalClient {
	if inner, found := embedded(reflect.ValueOf(client)); found {
		return inner
	}
	return client
}

func embedded(v reflect.Value) (_ redis.UniversalClient, found bool) {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if !v.IsValid() {
		return nil, true
	}
	if v.Kind() != reflect.Struct {
		return nil, false
	}
	if v.CanAddr() && v.CanInterface() {
		switch client, _ := v.Addr().Interface().(redis.UniversalClient); client.(type) {
		case *redis.Client, *redis.ClusterClient, *redis.Ring, *redis.MultiDBClient:
			return client, true
		}
	}
	universal := reflect.TypeFor[redis.UniversalClient]()
	for field, value := range v.Fields() {
		if field.Anonymous && (field.Type.Implements(universal) || reflect.PointerTo(field.Type).Implements(universal)) {
			return embedded(value)
		}
	}
	return nil, false
}

// routesByKey reports whether a client of an unknown type is of several servers.
// Only those cannot begin a transaction without a key. It does no I/O.
func routesByKey(client redis.UniversalClient) bool {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	began := false
	_ = client.Watch(ended, func(*redis.Tx) error {
		began = true
		return nil
	})
	return !began
}

// execute sends a pipeline, and leaves each command with a reply or an error. A caller's
// hook that refuses the pipeline may leave them with neither.
func execute(ctx context.Context, pipeline redis.Pipeliner) {
	cmds, err := pipeline.Exec(ctx)
	if err == nil {
		return
	}
	for _, cmd := range cmds {
		if cmd.Err() == nil && cmd.(interface{ Val() any }).Val() == nil {
			cmd.SetErr(err)
		}
	}
}

// openConnections includes those of the pool for pipelines.
func openConnections(client redis.UniversalClient) int {
	stats := client.PoolStats()
	open := stats.TotalConns
	if stats.PipelineStats != nil {
		open += stats.PipelineStats.TotalConns
	}
	return int(open)
}

// NewClient makes a client that dibs owns.
func NewClient(options *redis.Options) *redis.Client {
	client := redis.NewClient(options)
	if options.Protocol == 2 {
		client.AddHook(lastHook{process: withoutHello})
	}
	return client
}

type helloSkipped struct{}

func (helloSkipped) Error() string { return "ERR HELLO was not sent" }
func (helloSkipped) RedisError()   {}

// withoutHello has go-redis log in with AUTH. It would open even a RESP2 connection
// with HELLO, on which twemproxy hangs up.
func withoutHello(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if args := cmd.Args(); len(args) > 1 && args[0] == "hello" {
			return helloSkipped{}
		}
		return next(ctx, cmd)
	}
}
