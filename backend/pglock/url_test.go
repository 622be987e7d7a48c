package pglock

import (
	"strconv"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

func testURLs(t *testing.T, server *pgrig.Server) {
	server.SQL(t, "CREATE ROLE pasted SUPERUSER LOGIN PASSWORD 's3cret@/ +#%'", "CREATE ROLE at SUPERUSER LOGIN PASSWORD 's3cret@x'")
	const password = "s3cret%40%2F%20%2B%23%25"
	at, down := server.Addr+"/postgres", rig.Addr(rig.FreePort(t))
	for _, url := range []string{
		"postgresql://pasted:" + password + "@" + at + "?sslmode=disable&pool_max_conns=2&options=-c%20timezone%3DUTC",
		"postgres://at:s3cret@x@" + at,
		"jdbc:postgresql://" + at + "?user=pasted&password=" + password,
		"postgres://postgres@" + down + "," + at,
		"postgres://postgres@[::1]:" + strconv.Itoa(rig.FreePort(t)) + "," + at + "?sslmode=require&sslmode=disable",
		"postgres:///postgres?user=postgres&host=" + server.Dir + "&port=" + strconv.Itoa(server.Port),
	} {
		sqltest.Token(t, sqltest.Open(t, url), "n")
	}
	admin := "postgres://postgres:s3cret@" + at
	sqltest.Refuse(t, dibs.ErrUnavailable, map[string]string{
		"postgres://pasted:s3cret@" + at:   "password authentication failed",
		"postgres://pasted:s3cret@" + down: "refused",
		admin + "?sslmode=require":         "TLS",
	})
	sqltest.Refuse(t, dibs.ErrInvalid, map[string]string{
		"postgres://pasted:s3cret/x@" + at:       "percent-encode",
		admin + "?sslmod=require":                `"sslmod"`,
		admin + "?sslmode=maybe":                 "sslmode",
		admin + "?table=a%22b":                   "table name",
		admin + "?application_name=a%00user%00b": "%00",
		admin + "?recovery=15":                   "recovery",
		admin + "?recovery=-1s":                  "recovery",
	})
}

func TestAURLWithoutAPasswordTakesTheEnvironments(t *testing.T) {
	t.Setenv("PGPASSWORD", "from the environment")
	config, _, err := parseURL("postgres://app@db/a?database=c&dbname=b")
	sqltest.Must(t, err)
	if c := config.ConnConfig; c.User != "app" || c.Password != "from the environment" || c.Database != "b" {
		t.Fatalf("got the user %q, the password %q and the database %q", c.User, c.Password, c.Database)
	}
}

func TestTLSIsVerified(t *testing.T) {
	t.Parallel()
	server, cert := pgrig.StartTLS(t)
	sqltest.Token(t, sqltest.Open(t, server.URL()+"?sslmode=verify-full&sslrootcert="+cert), "n")
	otherCA, _ := rig.Certificate(t, t.TempDir())
	for _, params := range []string{
		"?sslaccept=strict&sslcert=" + cert, "?sslmode=require&sslaccept=accept_invalid_certs", "?ssl=true", "?sslmode=no-verify",
		"?ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", "?requiressl=1&ssl_min_protocol_version=TLSv1.3",
	} {
		sqltest.Token(t, sqltest.Open(t, server.URL()+params), "n")
	}
	const hint = "add sslrootcert=FILE"
	sqltest.Refuse(t, dibs.ErrUnavailable, map[string]string{
		server.URL() + "?sslmode=verify-full&sslrootcert=" + otherCA:       hint,
		server.URL() + "?sslmode=require&sslaccept=strict":                 hint,
		server.URL() + "?ssl=verify-full&connect_timeout=30":               hint,
		"jdbc:postgresql://postgres@" + server.Addr + "/postgres?ssl=true": hint,

		server.URL() + "?sslmode=require&ssl_min_protocol_version=TLSv1.3&ssl_max_protocol_version=TLSv1.2": "version",
	})
}
