package mysqllock

import (
	"os"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

func testURLs(t *testing.T, server *mysqlrig.Server) {
	server.SQL(t, "CREATE USER pasted IDENTIFIED BY 's3cret@/ +#%'", "GRANT ALL ON dibs.* TO pasted")
	const password = "s3cret%40%2F%20%2B%23%25"
	at := server.Addr + "/dibs"
	for _, url := range []string{
		"mysql://pasted:" + password + "@" + at + "?parseTime=true&charset=utf8mb4&tls=preferred",
		"mariadb://pasted:" + password + "@tcp(" + server.Addr + ")/dibs",
		"jdbc:mysql://" + at + "?user=pasted&password=" + password + "&useSSL=false&serverTimezone=UTC",
		"mysql://root@/dibs?socket=" + server.Socket,
	} {
		sqltest.Token(t, sqltest.Open(t, url), "n")
	}
	const user = "mysql://pasted:s3cret@"
	sqltest.Refuse(t, dibs.ErrUnavailable, map[string]string{
		user + at: "Access denied",
		user + rig.Addr(rig.FreePort(t)) + "/dibs": "refused",
	})
	sqltest.Refuse(t, dibs.ErrInvalid, map[string]string{
		"pasted:s3cret@tcp(" + server.Addr + ")/dibs": "mysql://user:password@host:port/database",
		"mysql://pasted:s3cret/x@" + at:               "percent-encode",
		user + server.Addr:                            "names no database",
		user + "/dibs":                                "names no host",
		user + server.Addr + "," + at:                 "name the primary",
		user + at + "?tabel=x":                        `"tabel"`,
		user + at + "?table=a%60b":                    "table name",
		user + at + "?ssl-mode=maybe":                 "VERIFY_IDENTITY",
	})
}

func TestTLSIsVerified(t *testing.T) {
	t.Parallel()
	dir := rig.Dir(t)
	cert, key := rig.Certificate(t, dir)
	for _, path := range []string{dir, cert, key} {
		sqltest.Must(t, os.Chmod(path, 0o755)) // the server may run as another user
	}
	server := mysqlrig.Start(t, "--ssl-cert="+cert, "--ssl-key="+key, "--require-secure-transport=ON")
	for _, params := range []string{
		"?tls_ca=" + cert, "?ssl-mode=REQUIRED", "?tls=skip-verify",
		"?sslaccept=strict&sslcert=" + cert, "?sslaccept=accept_invalid_certs", `?ssl={"rejectUnauthorized":false}`,
		"?useSSL=true&verifyServerCertificate=false", "?requireSSL=true&tlsVersions=TLSv1.3", "?sslMode=trust",
		"?ssl-mode=VERIFY_CA&tls_server_name=other&ssl-ca=" + cert, "?tls_server_name=other&ssl_ca=" + cert,
	} {
		sqltest.Token(t, sqltest.Open(t, server.URL()+params), "n")
	}
	sqltest.Refuse(t, dibs.ErrUnavailable, map[string]string{
		server.URL() + "?tls_server_name=other&tls_ca=" + cert:                         "add tls_server_name=NAME",
		server.URL() + "?tls_server_name=other&ssl_check_hostname=true&ssl_ca=" + cert: "add tls_server_name=NAME",
	})
	otherCA, _ := rig.Certificate(t, t.TempDir())
	for _, params := range []string{
		"tls=true", "sslMode=VERIFY_IDENTITY", "sslaccept=strict", "ssl=true", `ssl={"rejectUnauthorized":true}`, "useSSL=true",
		"ssl-mode=VERIFY_CA", "sslca=" + otherCA, "tls=true&ssl-mode=PREFERRED", "sslMode=REQUIRED&verifyServerCertificate=true",
	} {
		sqltest.Refuse(t, dibs.ErrUnavailable, map[string]string{server.URL() + "?" + params: "add tls_ca=FILE"})
	}
}
