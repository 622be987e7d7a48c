package redisnode

import (
	"cmp"
	"crypto/tls"
	"strings"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/storeurl"
)

// harmless are other clients' parameters that bear neither on which lock is meant
// nor on how safe the connection is. Those that send reads to replicas are among
// them, since dibs reads only from primaries.
const harmless = "" +
	// ioredis
	`family noDelay keepAlive commandTimeout socketTimeout blockingTimeout blockingTimeoutGrace disconnectTimeout
	enableOfflineQueue enableReadyCheck enableAutoPipelining autoPipeliningIgnoredCommands autoResubscribe
	autoResendUnfulfilledCommands lazyConnect maxRetriesPerRequest maxLoadingRetryTime maxScriptsCachingTime readOnly
	stringNumbers dropBufferSupport showFriendlyErrorStack disableClientInfo clientInfoTag ` +
	// redis-py and Celery
	`socket_timeout socket_keepalive socket_read_size retry_on_timeout retry_on_error max_connections timeout
	health_check_interval decode_responses encoding encoding_errors charset errors lib_name lib_version
	single_connection_client visibility_timeout ` +
	// go-redis's cluster and failover clients, and rueidis
	`max_redirects read_only route_by_latency route_by_latency_tolerance route_randomly failing_timeout_seconds
	replica_only use_disconnected_replicas client_cache ` +
	// Lettuce, Symfony and redis-rb
	`libraryName libraryVersion lazy persistent persistent_id tcp_keepalive retry_interval reconnect_attempts`

// synonyms has our name for a parameter first.
var synonyms = [][]string{
	{"db", "database", "dbindex", "virtual_host"},
	{"username", "user"},
	{"password", "pass"},
	{"client_name", "clientName", "connectionName"},
	{"tls", "ssl"},
	{"tls_ca", "ssl_ca_certs"},
	{"tls_cert", "ssl_certfile"},
	{"tls_key", "ssl_keyfile"},
}

// translate leaves u with our names for what other clients' parameters say.
func translate(u *storeurl.URL) error {
	u.Ignore(harmless)
	for _, names := range synonyms {
		u.Rename(names[0], names[1:]...)
	}
	if protocol, given := u.Take("protocol"); given {
		u.Query.Set("protocol", strings.TrimPrefix(protocol, "resp"))
	}
	for name, credential := range map[string]*string{"username": &u.User, "password": &u.Password} {
		value, _ := u.Take(name)
		if value != "" && *credential != "" && value != *credential {
			return driver.Invalidf("the URL has one %s before the @ and another among its parameters: keep one", name)
		}
		*credential = cmp.Or(*credential, value)
	}
	return nil
}

// takeTLS is TakeTLS with the parameters of redis-py and Lettuce as well.
func takeTLS(u *storeurl.URL) (*tls.Config, error) {
	u.Refuse("put the CAs into one PEM file, and name it with tls_ca", "ssl_ca_path", "ssl_ca_data")
	u.Refuse("give tls_key a key without a password", "ssl_password")
	u.Refuse("the ciphers are Go's", "ssl_ciphers")
	for _, name := range []string{"ssl_validate_ocsp", "ssl_validate_ocsp_stapled"} {
		if u.TakeBool(name, false) {
			return nil, driver.Invalidf("the URL parameter %s cannot be honoured: dibs does not check revocation", name)
		}
	}
	implied := strings.HasPrefix(u.Scheme, "rediss") || u.Query.Has("ssl_check_hostname") || u.Query.Has("ssl_min_version")
	checkName := u.TakeBool("ssl_check_hostname", true)
	var verify, skip bool
	for _, name := range []string{"ssl_cert_reqs", "verifyPeer"} {
		value, given := u.Take(name)
		value = strings.TrimPrefix(strings.ToLower(value), "cert_")
		switch {
		case !given:
		case value == "none":
			skip = true
		case value == "required" || value == "optional" || value == "full" || value == "ca":
			verify, checkName = true, checkName && value != "ca"
		default:
			return nil, driver.Invalidf("the URL parameter %s has an unknown value: write none, or leave it out to verify the server", name)
		}
	}
	if u.Query.Has("tls_cert") && !u.Query.Has("tls_key") {
		u.Query.Set("tls_key", u.Query.Get("tls_cert")) // one file may hold both
	}
	config := u.TakeTLS(implied || verify || skip)
	if config == nil {
		return nil, nil
	}
	config.InsecureSkipVerify = config.InsecureSkipVerify || skip
	if config.InsecureSkipVerify && verify {
		return nil, driver.Invalidf("the URL asks both to verify the server's certificate and not to")
	}
	switch version, _ := u.Take("ssl_min_version"); strings.TrimPrefix(version, "TLSVersion.") {
	case "772", "TLSv1_3":
		config.MinVersion = tls.VersionTLS13
	case "", "769", "770", "771", "TLSv1", "TLSv1_1", "TLSv1_2":
	default:
		return nil, driver.Invalidf("the URL parameter ssl_min_version must be TLSv1_2 or TLSv1_3")
	}
	if !checkName {
		storeurl.VerifyChainOnly(config)
	}
	return config, nil
}
