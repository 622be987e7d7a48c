package redislock

import (
	"cmp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
	"github.com/dibs/dibs/internal/store/storeurl"
)

const sentinelPort = 26379

// parseURL also rewrites, in our form, the URLs that tell by their parameters of
// sentinels or a cluster: those of go-redis, rueidis and Lettuce.
func parseURL(rawURL string) (*storeurl.URL, error) {
	port := redisnode.DefaultPort
	if scheme, _, _ := strings.Cut(rawURL, ":"); strings.HasSuffix(scheme, "sentinel") {
		port = sentinelPort
	}
	u, err := storeurl.Parse(rawURL, port)
	if err != nil || strings.HasSuffix(u.Scheme, "unix") {
		return u, err
	}
	family, topology, _ := strings.Cut(u.Scheme, "+")
	if topology == "" && u.Query.Has("master_name") { // go-redis has the sentinels' credentials before the @
		u.Query["sentinel_username"] = append([]string{u.User}, u.Query["sentinel_username"]...)
		u.Query["sentinel_password"] = append([]string{u.Password}, u.Query["sentinel_password"]...)
		u.User, u.Password = "", ""
	}
	u.Rename("master_name", "master_set", "sentinelMasterId")
	if topology != "cluster" && u.Query.Has("master_name") {
		name, _ := u.Take("master_name")
		topology, u.Path = "sentinel", "/"+name+u.Path
	}
	if addrs := u.Query["addr"]; addrs != nil {
		more, err := storeurl.Parse("redis://"+strings.Join(addrs, ","), port)
		if err != nil {
			return nil, err
		}
		topology, u.Hosts = cmp.Or(topology, "cluster"), append(u.Hosts, more.Hosts...)
		u.Query.Del("addr")
	}
	u.Scheme = strings.TrimSuffix(family+"+"+topology, "+")
	return u, nil
}

// target is what a URL leads to. The address in its options is fit for a message.
type target struct {
	client  redis.UniversalClient
	options *redis.Options
}

// newTarget uses up the rest of u.
func newTarget(u *storeurl.URL) (target, error) {
	switch _, topology, _ := strings.Cut(u.Scheme, "+"); topology {
	case "sentinel":
		return sentinelTarget(u)
	case "cluster":
		return clusterTarget(u)
	}
	network, addr, database := "tcp", "localhost:6379", strings.Trim(u.Path, "/")
	switch {
	case strings.HasSuffix(u.Scheme, "unix"):
		if len(u.Hosts) > 0 || u.Path == "" {
			return target{}, driver.Invalidf("a socket's URL has three slashes and then its path: %s:///run/redis.sock", u.Scheme)
		}
		network, addr, database = "unix", u.Path, ""
	case len(u.Hosts) > 1:
		return target{}, driver.Invalidf("%s:// takes one host; for several, say what they are with redis+sentinel://, redis+cluster:// or redlock://", u.Scheme)
	case len(u.Hosts) == 1:
		addr = u.Hosts[0]
	}
	options, err := redisnode.ClientOptions(u, database)
	if err != nil {
		return target{}, err
	}
	options.Network, options.Addr = network, addr
	return target{redisnode.NewClient(options), options}, nil
}

// memberOptions are for the servers that u's hosts announce.
func memberOptions(u *storeurl.URL, database string) (*redis.Options, error) {
	if len(u.Hosts) == 0 {
		return nil, driver.Invalidf("%s:// needs at least one host", u.Scheme)
	}
	ownHostOnly := u.TakeBool("tls_verify_node_host", false)
	options, err := redisnode.ClientOptions(u, database)
	if err != nil {
		return nil, err
	}
	options.Addr = strings.Join(u.Hosts, ",")
	if !ownHostOnly {
		options.Dialer = redisnode.MemberDialer(options.TLSConfig, options.DialTimeout, u.Hosts)
	}
	return options, nil
}

func sentinelTarget(u *storeurl.URL) (target, error) {
	name, database, _ := strings.Cut(strings.Trim(u.Path, "/"), "/")
	if name == "" {
		return target{}, driver.Invalidf("the URL needs the name that the sentinels have for the primary: %s://host:26379/mymaster", u.Scheme)
	}
	user, _ := u.Take("sentinel_username")
	password, _ := u.Take("sentinel_password")
	emptyPassword := u.TakeBool("sentinel_auth_empty_password", false)
	if user != "" && password == "" && !emptyPassword {
		u.Failf("the URL has a sentinel_username and no sentinel_password")
	}
	o, err := memberOptions(u, database)
	if err != nil {
		return target{}, err
	}
	failover := &redis.FailoverOptions{
		MasterName: name, SentinelAddrs: u.Hosts, SentinelUsername: user, SentinelPassword: password, SentinelAuthEmptyPassword: emptyPassword,
		// It has to fit twice into the time for a dial, or go-redis never moves on from a
		// hung sentinel. The node sets its own for the primary.
		ReadTimeout: storeurl.OpenTimeout(o.DialTimeout) / 3,
		Username:    o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword, DB: o.DB, TLSConfig: o.TLSConfig,
		Dialer: o.Dialer, ClientName: o.ClientName, Protocol: o.Protocol, DisableIdentity: o.DisableIdentity,
		MaxRetries: o.MaxRetries, DialerRetries: o.DialerRetries, DialTimeout: o.DialTimeout, ContextTimeoutEnabled: o.ContextTimeoutEnabled,
		PoolFIFO: o.PoolFIFO, PoolSize: o.PoolSize, PipelinePoolSize: o.PipelinePoolSize, PoolTimeout: o.PoolTimeout,
		MinIdleConns: o.MinIdleConns, MaxIdleConns: o.MaxIdleConns, MaxActiveConns: o.MaxActiveConns,
		ConnMaxIdleTime: o.ConnMaxIdleTime, ConnMaxLifetime: o.ConnMaxLifetime,
	}
	return target{redis.NewFailoverClient(failover), o}, nil
}

func clusterTarget(u *storeurl.URL) (target, error) {
	options, err := memberOptions(u, strings.Trim(u.Path, "/"))
	if err != nil {
		return target{}, err
	}
	if options.DB != 0 {
		return target{}, driver.Invalidf("a cluster has only database 0: keep locks apart with ?prefix=")
	}
	return target{redis.NewClusterClient(&redis.ClusterOptions{Addrs: u.Hosts, NewClient: func(node *redis.Options) *redis.Client {
		own := *options
		own.Addr = node.Addr
		return redisnode.NewClient(&own)
	}}), options}, nil
}
