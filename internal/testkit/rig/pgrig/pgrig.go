// Package pgrig starts PostgreSQL servers, their standbys, and PgBouncer.
// DIBS_POSTGRES_BIN may name a folder with another release's programs.
package pgrig

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// Server is one PostgreSQL server. Its user postgres needs no password, and all
// others do. Freeze stops only new connections, as each open one is a process in
// a group of its own: use a rig.Proxy to silence those.
type Server struct {
	*rig.Process
	Addr string
	Port int
	Dir  string

	bin       string
	databases atomic.Int64
}

// Start runs a server with durable commits. Each setting is "name=value".
func Start(t rig.T, settings ...string) *Server {
	t.Helper()
	s := newServer(t)
	s.initialize(t)
	s.start(t, settings)
	return s
}

// StartTLS runs a server that also speaks TLS, and returns its certificate's file.
func StartTLS(t rig.T) (s *Server, certFile string) {
	t.Helper()
	s = newServer(t)
	s.initialize(t)
	certFile, keyFile := rig.Certificate(t, s.Dir)
	s.start(t, []string{"ssl=on", "ssl_cert_file=" + certFile, "ssl_key_file=" + keyFile})
	return s, certFile
}

func (s *Server) initialize(t rig.T) {
	t.Helper()
	s.run(t, "initdb", "--pgdata=data", "--username=postgres", "--encoding=UTF8", "--locale=C", "--auth=trust", "--no-sync")
	const access = "local all all trust\nhost all,replication postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
	write(t, filepath.Join(s.Dir, "data", "pg_hba.conf"), access)
}

// Standby runs a read-only copy that streams from s under the name "standby".
func (s *Server) Standby(t rig.T, settings ...string) *Server {
	t.Helper()
	standby := newServer(t)
	standby.copy(t, s)
	standby.start(t, append([]string{"cluster_name=standby"}, settings...))
	return standby
}

// Promote makes a standby a primary. It avoids pg_promote, since the end of the standby's recovery could
// cancel that call.
func (s *Server) Promote(t rig.T) {
	t.Helper()
	s.run(t, "pg_ctl", "promote", "--pgdata=data", "--wait")
}

// Follow makes a server that was killed a standby of primary, from a new copy.
func (s *Server) Follow(t rig.T, primary *Server) {
	t.Helper()
	if err := os.RemoveAll(filepath.Join(s.Dir, "data")); err != nil {
		t.Fatalf("%v", err)
	}
	s.copy(t, primary)
	s.Restart()
}

func (s *Server) copy(t rig.T, primary *Server) {
	t.Helper()
	s.run(t, "pg_basebackup", "--pgdata=data", "--dbname="+primary.URL()+"?application_name=standby", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
}

func newServer(t rig.T) *Server {
	t.Helper()
	bin := os.Getenv("DIBS_POSTGRES_BIN")
	if bin == "" {
		initdb, err := filepath.EvalSymlinks(rig.Need(t, "initdb", "/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin"))
		if err != nil {
			t.Fatalf("%v", err)
		}
		bin = filepath.Dir(initdb)
	}
	s := &Server{Port: rig.FreePort(t), Dir: rig.Dir(t), bin: bin}
	s.Addr = rig.Addr(s.Port)
	return s
}

func (s *Server) run(t rig.T, program string, args ...string) {
	t.Helper()
	rig.Run(t, rig.Spec{Path: filepath.Join(s.bin, program), Args: args, Dir: s.Dir, Unprivileged: true})
}

func (s *Server) start(t rig.T, settings []string) {
	t.Helper()
	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(s.Port), "-k", s.Dir}
	for _, setting := range append([]string{"max_connections=300", "dynamic_shared_memory_type=mmap"}, settings...) {
		args = append(args, "-c", setting)
	}
	s.Process = rig.Start(t, rig.Spec{
		Path: filepath.Join(s.bin, "postgres"), Args: args, Dir: s.Dir, Unprivileged: true,
		Ready: func() error { return s.ping(s.Port) },
	})
	t.Cleanup(s.Kill)
}

func (s *Server) ping(port int) error {
	return exec.Command(filepath.Join(s.bin, "pg_isready"), "-h", "127.0.0.1", "-p", strconv.Itoa(port), "-U", "postgres").Run()
}

// Kill ends all the server's processes at once and without a checkpoint, so that
// its next start is a crash recovery.
func (s *Server) Kill() {
	s.Thaw()
	s.Stop(syscall.SIGQUIT)
}

// Restart kills the server and starts it again.
func (s *Server) Restart() {
	s.Kill()
	s.Process.Restart()
}

// URL is the URL of the database postgres, for dibs and pgx alike. It has no parameters.
func (s *Server) URL() string { return s.DatabaseURL("postgres") }

// DatabaseURL is URL for another database.
func (s *Server) DatabaseURL(database string) string {
	return "postgres://postgres@" + s.Addr + "/" + database
}

// NewDatabase makes an empty database and returns its name.
func (s *Server) NewDatabase(t rig.T) string {
	t.Helper()
	name := "db" + strconv.FormatInt(s.databases.Add(1), 10)
	s.SQL(t, "CREATE DATABASE "+name)
	return name
}

// SQL runs statements in the database postgres, and returns what they select.
func (s *Server) SQL(t rig.T, statements ...string) string {
	t.Helper()
	output, err := s.query(statements...)
	if err != nil {
		t.Fatalf("psql: %v\n%s", err, output)
	}
	return output
}

func (s *Server) query(statements ...string) (string, error) {
	psql := exec.Command(filepath.Join(s.bin, "psql"), "-XqAt", "--set=ON_ERROR_STOP=1", s.URL())
	psql.Stdin = strings.NewReader(strings.Join(statements, ";\n"))
	output, err := psql.CombinedOutput()
	return string(bytes.TrimSpace(output)), err
}

// Bouncer runs PgBouncer with transaction pooling in front of the database
// postgres, and returns its URL.
func (s *Server) Bouncer(t rig.T) string {
	t.Helper()
	return s.BouncerVia(t, s.Addr)
}

// BouncerVia is Bouncer with another address for the server, such as a proxy's.
func (s *Server) BouncerVia(t rig.T, addr string) string {
	t.Helper()
	_, target, _ := strings.Cut(addr, ":")
	path := rig.Need(t, "pgbouncer", "/usr/sbin")
	port, dir := rig.FreePort(t), rig.Dir(t)
	write(t, filepath.Join(dir, "pgbouncer.ini"), fmt.Sprintf(`[databases]
postgres = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 8
max_client_conn = 500
server_round_robin = 1
server_login_retry = 0.1
`, target, port))
	rig.Start(t, rig.Spec{Path: path, Args: []string{"pgbouncer.ini"}, Dir: dir, Unprivileged: true, Ready: func() error { return s.ping(port) }})
	return "postgres://postgres@" + rig.Addr(port) + "/postgres"
}

func write(t rig.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatalf("%v", err)
	}
}
