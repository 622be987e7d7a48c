// Package redisrig starts redis-server processes: alone, under Sentinel, or as a
// cluster.
package redisrig

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// Server is one redis-server.
type Server struct {
	*rig.Process
	Addr string
	Port int
	Dir  string

	t        rig.T
	plain    string // where the rig talks to it: Addr, unless that is for TLS
	password string
}

// URL is the dibs URL of a server without a password.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Start runs a server without persistence. args are further settings, as in
// "--maxmemory", "2mb". DIBS_REDIS_SERVER may name another program, such as
// valkey-server.
func Start(t rig.T, args ...string) *Server {
	t.Helper()
	s, listen := newServer(t, "", "")
	if i := slices.Index(args, "--requirepass"); i >= 0 {
		s.password = args[i+1]
	}
	s.start(listen, []string{"--save", ""}, args)
	return s
}

func program(t rig.T) string {
	t.Helper()
	return rig.Need(t, cmp.Or(os.Getenv("DIBS_REDIS_SERVER"), "redis-server"))
}

// newServer reserves a server's ports, and returns the settings that open them.
func newServer(t rig.T, certFile, keyFile string) (s *Server, listen []string) {
	t.Helper()
	s = &Server{Port: rig.FreePort(t), Dir: rig.Dir(t), t: t}
	for s.Port > 22000 { // Redis 6 adds 10000 for a cluster's bus, which has to stay below the outgoing ports
		s.Port = rig.FreePort(t)
	}
	s.Addr = rig.Addr(s.Port)
	plainPort := s.Port
	if certFile != "" {
		plainPort = rig.FreePort(t)
		listen = []string{
			"--tls-port", strconv.Itoa(s.Port), "--tls-cert-file", certFile, "--tls-key-file", keyFile, "--tls-ca-cert-file", certFile,
			"--tls-auth-clients", "no", "--tls-replication", "yes", "--tls-cluster", "yes",
		}
	}
	s.plain = rig.Addr(plainPort)
	return s, append(listen, "--bind", "127.0.0.1", "--port", strconv.Itoa(plainPort))
}

func (s *Server) start(args ...[]string) {
	s.t.Helper()
	s.Process = rig.Start(s.t, rig.Spec{Path: program(s.t), Args: slices.Concat(args...), Dir: s.Dir, Ready: func() error {
		_, err := s.Do("PING")
		if refused, ok := errors.AsType[refusal](err); ok && !strings.HasPrefix(string(refused), "LOADING") {
			return nil
		}
		return err
	}})
}

// Must is Do for a command that has to succeed.
func (s *Server) Must(command ...string) []string {
	s.t.Helper()
	reply, err := s.do(rig.Timeout, command)
	if err != nil {
		s.t.Fatalf("%.80s on %s: %v", strings.Join(command, " "), s.Addr, err)
	}
	return reply
}

// Info returns one field of INFO, or "" if the server does not say.
func (s *Server) Info(field string) string { return s.field(field, "INFO") }

func (s *Server) field(name string, command ...string) string {
	reply, _ := s.Do(command...)
	_, rest, _ := strings.Cut("\n"+strings.Join(reply, ""), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Follow makes s a replica of primary, and waits until it has caught up.
func (s *Server) Follow(primary *Server) {
	s.t.Helper()
	primary.Must("CONFIG", "SET", "repl-diskless-sync-delay", "0")
	s.Must("REPLICAOF", "127.0.0.1", strconv.Itoa(primary.Port))
	s.AwaitSync(primary)
}

// AwaitSync waits until s has all that primary has written so far.
func (s *Server) AwaitSync(primary *Server) {
	s.t.Helper()
	offset := func(server *Server, field string) int {
		n, _ := strconv.Atoi(server.Info(field))
		return n
	}
	rig.Eventually(s.t, s.Addr+" follows "+primary.Addr, func() error {
		info, err := primary.Do("INFO", "replication")
		if err == nil && (s.Info("master_link_status") != "up" || !strings.Contains(info[0], fmt.Sprintf("port=%d,state=online", s.Port))) {
			return errors.New("its link is down: " + s.RecentLog())
		}
		return err
	})
	// A new replica is sent nothing until it has acknowledged its snapshot, so wait for a ping at least.
	primary.Must("CONFIG", "SET", "repl-ping-replica-period", "1")
	written := max(1, offset(primary, "master_repl_offset"))
	rig.Eventually(s.t, s.Addr+" has caught up", func() error {
		if got := offset(s, "slave_repl_offset"); got < written {
			return fmt.Errorf("it is at %d of %d", got, written)
		}
		return nil
	})
}

// CutReplication keeps a replica from its primary until MendReplication. It goes
// on answering clients and sentinels, and can be promoted.
func (s *Server) CutReplication() {
	s.t.Helper()
	s.Must("CONFIG", "SET", "masteruser", "nobody")
	s.Must("CONFIG", "SET", "masterauth", "wrong")
	s.Must("CLIENT", "KILL", "TYPE", "master")
}

// MendReplication lets a replica connect to its primary again.
func (s *Server) MendReplication() {
	s.t.Helper()
	s.Must("CONFIG", "SET", "masteruser", "")
	s.Must("CONFIG", "SET", "masterauth", s.password)
}
