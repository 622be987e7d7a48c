package pglock

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
	"github.com/dibs/dibs/internal/store/storeurl"
)

func init() {
	driver.Register(open, "postgres", "postgresql", "jdbc:postgresql")
	driver.Alias("postgres", "pgsql", "pdo-pgsql", "pdo_pgsql", "postgis", "pgx", "pgx5")
	for _, library := range []string{"psycopg", "psycopg_async", "psycopg2", "psycopg2cffi", "asyncpg", "pg8000"} {
		driver.Alias("postgres", "postgresql+"+library, "postgres+"+library)
	}
}

func open(ctx context.Context, rawURL string, client driver.Listener, opts driver.OpenOptions) (driver.Driver, error) {
	config, with, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	hosts := splitByHost(config.ConnConfig)
	timeout := storeurl.OpenTimeout(config.ConnConfig.ConnectTimeout * time.Duration(len(hosts)))
	db, err := sqlstore.OpenPool(ctx, &hostList{hosts: hosts}, int(config.MaxConns), timeout)
	if err != nil {
		return nil, explainOpen(err)
	}
	store, err := newStore(db, with, client).Connect(ctx, opts)
	return store, explainOpen(err)
}

func explainOpen(err error) error {
	// A parameter that pgx does not know goes to the server as a setting.
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && slices.Contains([]string{"42704", "22023", "42602"}, refusal.Code) {
		return driver.Invalidf("a URL parameter is wrong: %w", refusal)
	}
	return storeurl.Advice{CA: "sslrootcert"}.Explain(err)
}

// parseURL takes the URL apart before pgx does, which would read the end of a
// password with an unescaped @ or / as the host, and show it in an error.
func parseURL(rawURL string) (*pgxpool.Config, sqlstore.Settings, error) {
	port, _ := strconv.Atoi(os.Getenv("PGPORT"))
	u, err := storeurl.ParseWithSockets(rawURL, cmp.Or(port, 5432))
	if err != nil {
		return nil, sqlstore.Settings{}, err
	}
	with := sqlstore.TakeSettings(u, quote)
	if schema, _ := u.Take("schema"); u.Err() == nil && schema != "" && with.Tables.Schema == "" {
		with.Tables, err = with.Tables.In(schema)
		u.Fail(err)
	}
	translate(u)
	config, err := configure(u)
	return config, with, err
}

func configure(u *storeurl.URL) (*pgxpool.Config, error) {
	timeout := u.TakeTimeout(time.Second, "connect_timeout", "connectTimeout", "loginTimeout")
	minTLS := takeTLSVersion(u, "ssl_min_protocol_version")
	maxTLS := takeTLSVersion(u, "ssl_max_protocol_version")
	if err := u.Err(); err != nil {
		return nil, err
	}
	address, _ := u.Take("hostaddr")
	if address != "" && len(u.Hosts) == 0 && !u.Query.Has("host") {
		u.Query.Set("host", address)
	}
	config, err := pgxpool.ParseConfig(connString(u))
	if failure, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		failure.ConnString = "postgres://..."
	}
	if err != nil {
		return nil, driver.Invalidf("%w", err)
	}

	c := &config.ConnConfig.Config
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], "dibs")
	c.ConnectTimeout = cmp.Or(timeout, c.ConnectTimeout)
	if timeout > 0 {
		c.DialFunc = (&net.Dialer{Timeout: timeout}).DialContext // in place of one bound by PGCONNECT_TIMEOUT
	}
	severalHosts := len(splitByHost(config.ConnConfig)) > 1
	if severalHosts {
		c.ConnectTimeout = cmp.Or(c.ConnectTimeout, driver.CallTimeout) // or a silent host would hide the rest
		if c.ValidateConnect == nil && !u.Query.Has("target_session_attrs") {
			c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
		}
	}
	for _, attempt := range attempts(c) {
		if attempt.TLSConfig != nil {
			attempt.TLSConfig.MinVersion, attempt.TLSConfig.MaxVersion = max(minTLS, tls.VersionTLS12), maxTLS
		}
	}
	if address != "" {
		if severalHosts || net.ParseIP(address) == nil {
			return nil, driver.Invalidf("the URL parameter hostaddr must be one IP address, for one host")
		}
		c.LookupFunc = func(context.Context, string) ([]string, error) { return []string{address}, nil }
	}
	return config, nil
}

// connString puts the hosts among the parameters, since one may be a socket's folder.
func connString(u *storeurl.URL) string {
	hosts, ports := make([]string, len(u.Hosts)), make([]string, len(u.Hosts))
	for i, address := range u.Hosts {
		hosts[i], ports[i], _ = net.SplitHostPort(address)
	}
	query := url.Values{}
	if len(hosts) > 0 {
		query.Set("host", strings.Join(hosts, ","))
		query.Set("port", strings.Join(ports, ","))
	}
	maps.Copy(query, u.Query)
	rest := url.URL{Path: cmp.Or(u.Path, "/"), RawQuery: strings.ReplaceAll(query.Encode(), "+", "%20")}
	return "postgres://" + url.UserPassword(u.User, u.Password).String() + "@" + rest.String()
}
