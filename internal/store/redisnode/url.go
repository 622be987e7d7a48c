package redisnode

import (
	"cmp"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/storeurl"
)

// DefaultPort is for hosts that are given without one.
const DefaultPort = 6379

// TakePrefix takes the URL's prefix parameter. ioredis's keyPrefix goes before it,
// as before every key of that client.
func TakePrefix(u *storeurl.URL) string {
	prefix := u.TakeString("keyPrefix", "") + u.TakeString("prefix", DefaultPrefix)
	u.Fail(CheckPrefix(prefix))
	return prefix
}

// TakeEviction takes the URL's eviction parameter.
func TakeEviction(u *storeurl.URL) (allowed bool) {
	value, given := u.Take("eviction")
	if given && value != "allow" {
		u.Failf("the URL parameter eviction must be allow, or be left out to refuse a server that evicts")
	}
	return given
}

// ClientOptions makes the options, all but the address, of a client that dibs
// owns. It uses up u's credentials and parameters: those that are left are
// go-redis's, such as pool_size. database is a number or empty. It also returns
// the failure of any parameter that was taken before.
func ClientOptions(u *storeurl.URL, database string) (*redis.Options, error) {
	u.Fail(translate(u))
	tlsConfig, err := takeTLS(u)
	seconds := u.TakeTimeout(time.Second, "dial_timeout", "connect_timeout", "socket_connect_timeout")
	millis := u.TakeTimeout(time.Millisecond, "connectTimeout")
	if err := cmp.Or(u.Err(), err); err != nil {
		return nil, err
	}
	if strings.Trim(database, "0123456789") != "" {
		return nil, driver.Invalidf("the URL's path must be a database number, as in /0")
	}
	options, err := redis.ParseURL((&url.URL{Scheme: "redis", Host: "localhost", Path: "/" + database, RawQuery: u.Query.Encode()}).String())
	if err != nil {
		return nil, driver.Invalidf("in the URL: %w", err)
	}
	options.Username, options.Password, options.TLSConfig, options.DialTimeout = u.User, u.Password, tlsConfig, max(seconds, millis)
	if u.User != "" && u.Password == "" && !options.AuthEmptyPassword {
		// go-redis would connect as the default user, and redis-cli reads it as a password.
		return nil, driver.Invalidf("the URL has a user and no password: write user:password@, or :password@ for a password alone")
	}
	return ownOptions(options), nil
}

// Advice is for a failure to connect with these options.
func Advice(options *redis.Options, useTLS, dropTLS string) storeurl.Advice {
	advice := storeurl.Advice{CA: "tls_ca", ServerName: "tls_server_name", DropTLS: dropTLS}
	if options.TLSConfig == nil {
		advice.UseTLS, advice.DropTLS = useTLS, ""
	}
	if options.TLSConfig == nil && options.Protocol != 2 {
		advice.UseTLS += "; if it is twemproxy, which hangs up on HELLO, add protocol=2 to the URL"
	}
	return advice
}

func ownOptions(options *redis.Options) *redis.Options {
	// dibs retries by itself, and knows which calls it can repeat.
	options.MaxRetries, options.DialerRetries = -1, 1
	options.ContextTimeoutEnabled, options.ReadTimeout, options.WriteTimeout = true, driver.CallTimeout, driver.CallTimeout
	if options.DialTimeout == 0 {
		options.DialTimeout = driver.CallTimeout
	}
	options.DisableIdentity = true
	options.PipelinePoolSize = -1
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return options
}
