// Package redisrig starts redis-server processes.
package redisrig

import (
	"bufio"
	"cmp"
	"errors"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/rig"
)

// Server is one redis-server.
type Server struct {
	*rig.Process
	Addr string
	Port int
	Dir  string
}

// URL is the dibs URL of a server without a password.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Start runs a server without persistence. args are further settings, as in
// "--maxmemory", "2mb". DIBS_REDIS_SERVER may name another program, such as
// valkey-server.
func Start(t rig.T, args ...string) *Server {
	t.Helper()
	path := rig.Need(t, cmp.Or(os.Getenv("DIBS_REDIS_SERVER"), "redis-server"))
	s := &Server{Port: rig.FreePort(t), Dir: rig.Dir(t)}
	s.Addr = rig.Addr(s.Port)
	s.Process = rig.Start(t, rig.Spec{
		Path:  path,
		Args:  append([]string{"--bind", "127.0.0.1", "--port", strconv.Itoa(s.Port), "--save", ""}, args...),
		Dir:   s.Dir,
		Ready: func() error { return ping(s.Addr) },
	})
	return s
}

func ping(addr string) error {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	if _, err := conn.Write([]byte("PING\r\n")); err != nil {
		return err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if strings.HasPrefix(reply, "-LOADING") {
		return errors.New(reply)
	}
	return err
}
