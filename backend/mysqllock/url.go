package mysqllock

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
	"github.com/dibs/dibs/internal/store/storeurl"
)

func init() {
	driver.Register(open, "mysql", "mariadb")
	driver.Alias("mysql", "mysql2", "trilogy", "mysqli", "pdo-mysql", "pdo_mysql", "mysqlgis", "mysql-connector")
	for _, library := range []string{"mysqldb", "pymysql", "mysqlconnector", "mariadbconnector", "asyncmy", "aiomysql", "cymysql"} {
		driver.Alias("mysql", "mysql+"+library, "mariadb+"+library)
	}
}

var advice = storeurl.Advice{CA: "tls_ca", ServerName: "tls_server_name"}

func open(ctx context.Context, rawURL string, client driver.Listener, opts driver.OpenOptions) (driver.Driver, error) {
	config, s, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, driver.Invalidf("%w", err)
	}
	db, err := sqlstore.OpenPool(ctx, connector, sqlstore.MaxConnections, storeurl.OpenTimeout(config.Timeout))
	if err != nil {
		return nil, advice.Explain(err)
	}
	store, err := newStore(db, s, client).Connect(ctx, opts.ReadOnly)
	return store, advice.Explain(err)
}

// These are a DSN's ways to write the host, which migration tools keep in their URLs.
var (
	dsnAddress = regexp.MustCompile(`^(.*@|\w+://)tcp\(([^()@/]*)\)`)
	dsnSocket  = regexp.MustCompile(`^(.*@|\w+://)unix\((/[^()@]*)\)(.*)`)
)

func parseURL(rawURL string) (*mysql.Config, sqlstore.Settings, error) {
	if parts := dsnSocket.FindStringSubmatch(rawURL); parts != nil {
		rawURL = parts[1] + url.PathEscape(parts[2]) + parts[3]
	}
	u, err := storeurl.ParseWithSockets(dsnAddress.ReplaceAllString(rawURL, "$1$2"), 3306)
	if err != nil {
		return nil, sqlstore.Settings{}, err
	}
	s, err := sqlstore.TakeSettings(u, quote)
	if err != nil {
		return nil, s, err
	}
	config := mysql.NewConfig()
	config.InterpolateParams, config.Logger = true, &mysql.NopLogger{}
	config.Params = map[string]string{"autocommit": "1"}
	u.Ignore(irrelevant)
	if err := cmp.Or(takeLogin(u, config), takeAddress(u, config), takeTimeout(u, config), takeTLS(u, config), u.RefuseRest()); err != nil {
		return nil, s, err
	}
	if config.DBName == "" && s.Tables.Schema == "" {
		return nil, s, driver.Invalidf("the URL names no database: write mysql://user:password@host:port/database")
	}
	return config, s, nil
}

func takeLogin(u *storeurl.URL, config *mysql.Config) error {
	renameErr := cmp.Or(u.Rename("user", "username"), u.Rename("password", "passwd"), u.Rename("database", "dbname", "db", "schema"),
		u.Rename("allowCleartextPasswords", "enable_cleartext_plugin"))
	user, _ := u.Take("user")
	password, _ := u.Take("password")
	database, _ := u.Take("database")
	config.User, config.Passwd = cmp.Or(u.User, user), cmp.Or(u.Password, password)
	config.DBName = cmp.Or(strings.TrimPrefix(u.Path, "/"), database)
	if database != "" && database != config.DBName {
		return driver.Invalidf("the URL names one database in its path and another in the parameter database or schema: keep one")
	}
	// Django's and SQLAlchemy's way to set session variables. Any other statement could change the database.
	command := strings.TrimSuffix(u.Query.Get("init_command"), ";")
	if strings.HasPrefix(strings.ToUpper(command), "SET ") && !strings.Contains(command, ";") {
		u.Take("init_command")
	}
	var cleartextErr, nativeErr error
	config.AllowCleartextPasswords, cleartextErr = u.TakeBool("allowCleartextPasswords", false)
	config.AllowNativePasswords, nativeErr = u.TakeBool("allowNativePasswords", true)
	return cmp.Or(renameErr, cleartextErr, nativeErr)
}

func takeAddress(u *storeurl.URL, config *mysql.Config) error {
	if err := u.Rename("socket", "unix_socket", "socketPath", "localSocket"); err != nil {
		return err
	}
	socket, _ := u.Take("socket")
	host, port := "", "3306"
	if len(u.Hosts) > 0 {
		host, port, _ = net.SplitHostPort(u.Hosts[0])
	}
	hostParam, _ := u.Take("host")
	portParam, _ := u.Take("port")
	host, port = cmp.Or(hostParam, host), cmp.Or(portParam, port)
	switch {
	case socket != "" || strings.HasPrefix(host, "/"):
		config.Net, config.Addr = "unix", cmp.Or(socket, host)
	case host == "":
		return driver.Invalidf("the URL names no host: write mysql://user:password@host:port/database, or add ?socket=/path")
	case len(u.Hosts) > 1:
		return driver.Invalidf("the URL names several hosts, and all clients must write to the same one: name the primary, or a proxy that follows it")
	default:
		config.Net, config.Addr = "tcp", net.JoinHostPort(host, port)
	}
	return nil
}

func takeTimeout(u *storeurl.URL, config *mysql.Config) error {
	seconds, secondsErr := u.TakeTimeout(time.Second, "connect_timeout", "connection_timeout")
	milliseconds, millisecondsErr := u.TakeTimeout(time.Millisecond, "timeout", "connectTimeout", "connect-timeout")
	config.Timeout = max(seconds, milliseconds)
	return cmp.Or(secondsErr, millisecondsErr)
}
