// Package natsrig starts NATS servers with JetStream.
package natsrig

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// Server is one NATS server.
type Server struct {
	*rig.Process
	Addr string

	t   rig.T
	dir string
}

// URL is its dibs URL, without credentials.
func (s *Server) URL() string { return "nats://" + s.Addr }

// Start runs a server that stands alone, with these further flags.
func Start(t rig.T, flags ...string) *Server {
	t.Helper()
	return start(t, "/healthz", flags)
}

// Config returns the flag for a configuration file with this text.
func Config(t rig.T, text string) (flag string) {
	t.Helper()
	path := filepath.Join(rig.Dir(t), "nats.conf")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return "--config=" + path
}

var monitor = &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

func start(t rig.T, readyPath string, flags []string) *Server {
	t.Helper()
	dir, port, monitorPort := rig.Dir(t), rig.FreePort(t), rig.FreePort(t)
	return &Server{Addr: rig.Addr(port), t: t, dir: dir, Process: rig.Start(t, rig.Spec{
		Path: rig.Need(t, "nats-server", "/usr/sbin"), Dir: dir,
		Args: append([]string{"--addr=127.0.0.1", "--port=" + strconv.Itoa(port), "--http_port=" + strconv.Itoa(monitorPort), "--jetstream", "--store_dir=" + dir}, flags...),
		Ready: func() error {
			response, err := monitor.Get("http://" + rig.Addr(monitorPort) + readyPath)
			if err != nil {
				return err
			}
			_ = response.Body.Close()
			if response.StatusCode != http.StatusOK {
				return fmt.Errorf("its health is %s", response.Status)
			}
			conn, err := net.Dial("tcp", rig.Addr(port)) // it listens for clients last
			if err != nil {
				return err
			}
			return conn.Close()
		},
	})}
}

// Snapshot makes what the server has written so far all that it keeps through a Forget.
func (s *Server) Snapshot() {
	s.Freeze()
	defer s.Thaw()
	check(s.t, os.RemoveAll(s.snapshot()))
	check(s.t, os.CopyFS(s.snapshot(), os.DirFS(s.data())))
}

// Forget is a power cut. The server comes back with the data of the last Snapshot, or with none.
func (s *Server) Forget() {
	s.Kill()
	check(s.t, os.RemoveAll(s.data()))
	if _, err := os.Stat(s.snapshot()); err == nil {
		check(s.t, os.CopyFS(s.data(), os.DirFS(s.snapshot())))
	}
	s.Restart()
}

// HasFile reports whether the stream's nth file of messages is there.
func (s *Server) HasFile(stream string, n int) bool {
	_, err := os.Stat(filepath.Join(s.data(), "$G", "streams", stream, "msgs", strconv.Itoa(n)+".blk"))
	return err == nil
}

func (s *Server) data() string     { return filepath.Join(s.dir, "jetstream") }
func (s *Server) snapshot() string { return filepath.Join(s.dir, "snapshot") }

func check(t rig.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
