// Package mysqlrig starts MariaDB or MySQL servers. DIBS_MYSQL_BIN may name a
// folder with another release's programs.
package mysqlrig

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// Server is one server. Its user root needs no password, and it has an empty
// database named dibs.
type Server struct {
	*rig.Process
	Addr    string
	Port    int
	Dir     string
	Socket  string
	MariaDB bool

	spec      rig.Spec
	primary   *Server // of a replica
	client    string
	databases atomic.Int64
}

// Start runs a server with durable commits and no binary log. args are further
// options, as in "--read-only".
func Start(t rig.T, args ...string) *Server {
	t.Helper()
	return start(t, os.Getenv("DIBS_MYSQL_BIN"), args)
}

// StartMySQL is Start for MySQL itself, which `make servers` installs beside the system's MariaDB.
func StartMySQL(t rig.T, args ...string) *Server {
	t.Helper()
	cache, _ := os.UserCacheDir()
	return start(t, filepath.Join(cache, "dibs", "mysql", "bin"), args)
}

// start takes the programs from the folder bin, or from the system if that is empty.
func start(t rig.T, bin string, args []string) *Server {
	t.Helper()
	server := find(t, bin, "mariadbd", "mysqld")
	version, err := exec.Command(server, "--version").Output()
	if err != nil {
		t.Fatalf("%s: %v", server, err)
	}
	s := &Server{Port: rig.FreePort(t), Dir: rig.Dir(t), MariaDB: bytes.Contains(version, []byte("MariaDB")), client: find(t, bin, "mariadb", "mysql")}
	s.Addr, s.Socket = rig.Addr(s.Port), filepath.Join(s.Dir, "socket")

	// Servers that share a folder for temporary files delete each other's.
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(s.Dir, "data"), "--tmpdir=" + s.Dir, "--loose-innodb-log-file-size=16M"}
	if !s.MariaDB && os.Geteuid() == 0 { // its programs may be in root's home folder, which no other user can enter
		common = append(common, "--user=root")
	}
	setUp := rig.Spec{Path: server, Args: append(slices.Clone(common), "--initialize-insecure"), Dir: s.Dir, Unprivileged: s.MariaDB}
	if s.MariaDB {
		setUp.Path = find(t, bin, "mariadb-install-db", "mysql_install_db")
		setUp.Args = append(slices.Clone(common), "--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve",
			"--innodb-flush-log-at-trx-commit=0", "--debug-no-sync")
	}
	rig.Run(t, setUp)

	s.spec = rig.Spec{
		Path: server, Dir: s.Dir, Unprivileged: s.MariaDB,
		Args: slices.Concat(common, []string{
			"--bind-address=127.0.0.1", "--port=" + strconv.Itoa(s.Port), "--socket=" + s.Socket, "--loose-mysqlx=OFF",
			"--skip-log-bin", "--performance-schema=OFF", "--max-connections=500", "--secure-file-priv=" + s.Dir,
		}, args),
		Ready: func() error {
			_, err := s.query("SELECT 1")
			return err
		},
	}
	s.Process = rig.Start(t, s.spec)
	s.SQL(t, "SET sql_log_bin = 0", "CREATE DATABASE dibs") // a replica has its own
	return s
}

// find returns the path of a program that goes by either name.
func find(t rig.T, bin, name, oldName string) string {
	t.Helper()
	folders := append(filepath.SplitList(os.Getenv("PATH")), "/usr/sbin")
	if bin != "" {
		folders = []string{bin, filepath.Join(bin, "..", "scripts")}
	}
	for _, program := range []string{name, oldName} {
		for _, folder := range folders {
			if path, err := exec.LookPath(filepath.Join(folder, program)); err == nil {
				return path
			}
		}
	}
	rig.Missing(t, name)
	return ""
}

// URL is the dibs URL of the database dibs. It has no parameters.
func (s *Server) URL() string { return s.DatabaseURL("dibs") }

// DSN is URL in the form that go-sql-driver/mysql takes.
func (s *Server) DSN() string { return s.DatabaseDSN("dibs") }

// DatabaseURL is URL for another database.
func (s *Server) DatabaseURL(database string) string {
	return "mysql://root@" + s.Addr + "/" + database
}

// DatabaseDSN is DSN for another database.
func (s *Server) DatabaseDSN(database string) string { return "root@tcp(" + s.Addr + ")/" + database }

// NewDatabase makes an empty database and returns its name.
func (s *Server) NewDatabase(t rig.T) string {
	t.Helper()
	name := "db" + strconv.FormatInt(s.databases.Add(1), 10)
	s.SQL(t, "CREATE DATABASE "+name)
	return name
}

// SQL runs statements as root, and returns what they select.
func (s *Server) SQL(t rig.T, statements ...string) string {
	t.Helper()
	output, err := s.query(strings.Join(statements, ";\n"))
	if err != nil {
		t.Fatalf("%v", err)
	}
	return output
}

func (s *Server) query(text string) (string, error) {
	output, err := exec.Command(s.client, "--no-defaults", "--socket="+s.Socket, "--user=root", "--batch", "--skip-column-names", "--execute="+text).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", s.client, err, output)
	}
	return string(bytes.TrimSpace(output)), nil
}
