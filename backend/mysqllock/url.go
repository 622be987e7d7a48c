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
	store, err := newStore(db, s, client).Connect(ctx, opts)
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
	s := sqlstore.TakeSettings(u, quote)
	config := mysql.NewConfig()
	config.InterpolateParams, config.MultiStatements, config.Logger = true, true, &mysql.NopLogger{}
	config.Params = map[string]string{"autocommit": "1"}
	u.Ignore(irrelevant)
	takeLogin(u, config)
	takeAddress(u, config)
	config.Timeout = max(u.TakeTimeout(time.Second, "connect_timeout", "connection_timeout"),
		u.TakeTimeout(time.Millisecond, "timeout", "connectTimeout", "connect-timeout"))
	takeTLS(u, config)
	if err := u.RefuseRest(); err != nil {
		return nil, s, err
	}
	if config.DBName == "" && s.Tables.Schema == "" {
		return nil, s, driver.Invalidf("the URL names no database: write mysql://user:password@host:port/database")
	}
	return config, s, nil
}

func takeLogin(u *storeurl.URL, config *mysql.Config) {
	u.Rename("user", "username")
	u.Rename("password", "passwd")
	u.Rename("database", "dbname", "db", "schema")
	u.Rename("allowCleartextPasswords", "enable_cleartext_plugin")
	config.User = cmp.Or(u.User, u.TakeString("user", ""))
	config.Passwd = cmp.Or(u.Password, u.TakeString("password", ""))
	database, _ := u.Take("database")
	config.DBName = cmp.Or(strings.TrimPrefix(u.Path, "/"), database)
	if database != "" && database != config.DBName {
		u.Failf("the URL names one database in its path and another in the parameter database or schema: keep one")
	}
	// Django's and SQLAlchemy's way to set session variables. Any other statement could change the database.
	command := strings.TrimSuffix(u.Query.Get("init_command"), ";")
	if strings.HasPrefix(strings.ToUpper(command), "SET ") && !strings.Contains(command, ";") {
		u.Take("init_command")
	}
	config.AllowCleartextPasswords = u.TakeBool("allowCleartextPasswords", false)
	config.AllowNativePasswords = u.TakeBool("allowNativePasswords", true)
}

func takeAddress(u *storeurl.URL, config *mysql.Config) {
	u.Rename("socket", "unix_socket", "socketPath", "localSocket")
	socket, _ := u.Take("socket")
	host, port := "", "3306"
	if len(u.Hosts) > 0 {
		host, port, _ = net.SplitHostPort(u.Hosts[0])
	}
	host = cmp.Or(u.TakeString("host", ""), host)
	port = cmp.Or(u.TakeString("port", ""), port)
	switch {
	case socket != "" || strings.HasPrefix(host, "/"):
		config.Net, config.Addr = "unix", cmp.Or(socket, host)
	case host == "":
		u.Failf("the URL names no host: write mysql://user:password@host:port/database, or add ?socket=/path")
	case len(u.Hosts) > 1:
		u.Failf("the URL names several hosts, and all clients must write to the same one: name the primary, or a proxy that follows it")
	default:
		config.Net, config.Addr = "tcp", net.JoinHostPort(host, port)
	}
}
