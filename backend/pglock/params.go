package pglock

import (
	"cmp"
	"crypto/tls"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dibs/dibs/internal/store/storeurl"
)

// irrelevant are other clients' parameters that affect neither which lock is meant
// nor how safe the connection is. A paragraph each: libpq, JDBC, Prisma and hosts,
// Doctrine and Rails, and drivers for Python, Node and Go.
const irrelevant = `
	keepalives keepalives_idle keepalives_interval keepalives_count tcp_user_timeout fallback_application_name
	sslcompression sslkeylogfile gsslib gssdelegation load_balance_hosts

	adaptiveFetch adaptiveFetchMaximum adaptiveFetchMinimum allowEncodingChanges assumeMinServerVersion autosave
	binaryTransfer binaryTransferDisable binaryTransferEnable cancelSignalTimeout charSet characterEncoding cleanupSavepoints
	databaseMetadataCacheFields databaseMetadataCacheFieldsMiB defaultRowFetchSize disableColumnSanitiser escapeSyntaxCallMode
	groupStartupParameters hideUnprivilegedObjects hostRecheckSeconds jaasApplicationName jaasLogin loadBalanceHosts
	logServerErrorDetail logUnclosedConnections loggerFile loggerLevel maxResultBuffer maxSendBufferSize preferQueryMode
	prepareThreshold preparedStatementCacheQueries preparedStatementCacheSizeMiB protocolVersion quoteReturningIdentifiers
	readOnlyMode receiveBufferSize reWriteBatchedInserts sendBufferSize socketTimeout sslResponseTimeout stringtype
	targetServerType tcpKeepAlive tcpNoDelay unknownLength useUnicode

	pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size max_connection_lifetime
	max_idle_connection_lifetime supa workaround

	serverVersion charset persistent default_dbname
	adapter encoding pool max_connections min_connections checkout_timeout reaping_frequency idle_timeout timeout
	prepared_statements statement_limit advisory_locks min_messages insert_returning reconnect

	prepared_statement_cache_size prepare_threshold command_timeout async_fallback conn_max_age
	uselibpqcompat query_timeout binary_parameters disable_prepared_binary_result x-migrations-table x-multi-statement`

// translate leaves u with only what pgx and the server understand.
func translate(u *storeurl.URL) {
	u.Ignore(irrelevant)
	if u.Query.Get("client_encoding") == "auto" { // libpq's word, unknown to the server
		u.Take("client_encoding")
	}
	u.Rename("user", "username")
	u.Rename("application_name", "ApplicationName")
	u.Rename("search_path", "currentSchema", "schema_search_path")
	u.Rename("channel_binding", "channelBinding")
	u.Rename("require_auth", "requireAuth")
	u.Rename("sslnegotiation", "sslNegotiation")
	u.Rename("gssencmode", "gssEncMode")
	u.Rename("krbsrvname", "kerberosServerName")
	u.Refuse("dibs checks no revocation lists", "sslcrl", "sslcrldir")
	u.Refuse("dibs does not check who owns a socket", "requirepeer")
	u.Refuse("dibs reads PEM files, named by sslcert and sslkey", "sslidentity")
	u.Refuse("dibs runs no Java classes", "sslhostnameverifier", "sslpasswordcallback", "socketFactory", "authenticationPluginClassName")
	translateHosts(u)
	translateTLS(u)
}

// translateHosts reads SQLAlchemy's list of hosts: host=a:5432&host=b:5432.
func translateHosts(u *storeurl.URL) {
	var hosts, ports []string
	for _, address := range u.Query["host"] {
		host, port, err := net.SplitHostPort(address)
		if err != nil || filepath.IsAbs(address) {
			return
		}
		hosts, ports = append(hosts, host), append(ports, port)
	}
	switch {
	case hosts == nil:
	case u.Query.Has("port"):
		u.Failf("the URL gives a port both in the parameter host and in port: keep one")
	default:
		u.Query.Set("host", strings.Join(hosts, ","))
		u.Query.Set("port", strings.Join(ports, ","))
	}
}

// sslModes rise in strictness.
var sslModes = []string{"", "disable", "allow", "prefer", "require", "verify-ca", "verify-full"}

// translateTLS sets sslmode to the strictest that any parameter asks for.
func translateTLS(u *storeurl.URL) {
	if gss, _ := u.Take("gssencmode"); !slices.Contains([]string{"", "disable", "allow", "prefer"}, gss) {
		u.Failf("the URL parameter gssencmode cannot be honoured: dibs encrypts only with TLS, so write sslmode=verify-full")
	}
	// What JDBC's ssl=true means. For libpq it is require.
	plainSSL := "require"
	if strings.HasPrefix(u.Scheme, "jdbc:") && !u.Query.Has("sslmode") {
		plainSSL = "verify-full"
	}
	switch factory, _ := u.Take("sslfactory"); strings.TrimPrefix(factory, "org.postgresql.ssl.") {
	case "", "LibPQFactory", "jdbc4.LibPQFactory":
	case "NonValidatingFactory":
		plainSSL = "require"
	case "DefaultJavaSSLFactory":
		u.Query.Set("sslrootcert", cmp.Or(u.Query.Get("sslrootcert"), "system"))
	default:
		u.Failf("the URL parameter sslfactory cannot be honoured: write sslmode=verify-full, and name a CA with sslrootcert")
	}

	strictest := 0
	for name, synonyms := range map[string]map[string]string{
		"sslmode":    {"no-verify": "require"},
		"ssl":        {"no-verify": "require", "true": plainSSL, "1": plainSSL, "": plainSSL, "false": "disable", "0": "disable"},
		"requiressl": {"1": "require", "0": ""},
		"sslaccept":  {"strict": "verify-full", "accept_invalid_certs": ""},
	} {
		value, present := u.Take(name)
		if !present {
			continue
		}
		mode, translated := synonyms[strings.ToLower(value)]
		if !translated {
			mode = strings.ToLower(value)
		}
		strictness := slices.Index(sslModes, mode)
		if strictness < 0 {
			u.Failf("the URL parameter %s has an unknown value: write sslmode=, and one of %s", name, strings.Join(sslModes[1:], ", "))
		}
		strictest = max(strictest, strictness)
	}
	if strictest > 0 {
		u.Query.Set("sslmode", sslModes[strictest])
	}
	if u.Query.Get("sslcert") != "" && !hasClientKey(u) { // Prisma's name for the CA
		u.Rename("sslrootcert", "sslcert")
	}
}

// hasClientKey looks where libpq and pgx do.
func hasClientKey(u *storeurl.URL) bool {
	home, _ := os.UserHomeDir()
	_, err := os.Stat(filepath.Join(home, ".postgresql", "postgresql.key"))
	return err == nil || u.Query.Has("sslkey") || u.Query.Has("service") || os.Getenv("PGSSLKEY")+os.Getenv("PGSERVICE") != ""
}

var tlsVersions = map[string]uint16{"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}

func takeTLSVersion(u *storeurl.URL, name string) uint16 {
	version, known := tlsVersions[strings.ToLower(u.TakeString(name, ""))]
	if !known {
		u.Failf("the URL parameter %s must be TLSv1.2 or TLSv1.3", name)
	}
	return version
}
