package demo

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"time"
)

const (
	dirVariable = "DIBS_EXAMPLE_DIR"
	urlVariable = "DIBS_EXAMPLE_URL" // not an argument, where others could read its password
)

// Server is a process that serves HTTP.
type Server struct {
	*os.Process
	URL string

	cmd *exec.Cmd
}

// Fleet is the servers behind an imagined load balancer.
type Fleet []Server

// Start runs n copies of this program as servers.
func (e *Env) Start(n int, args ...string) (fleet Fleet, _ error) {
	for range n {
		server, err := e.start(args)
		if err != nil {
			fleet.Stop()
			return nil, fmt.Errorf("starting a server: %w", err)
		}
		fleet = append(fleet, server)
	}
	return fleet, nil
}

func (e *Env) start(args []string) (Server, error) {
	self, err := os.Executable()
	if err != nil {
		return Server{}, err
	}
	cmd := exec.Command(self, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), dirVariable+"="+e.dir, urlVariable+"="+e.URL), os.Stderr
	if _, err := cmd.StdinPipe(); err != nil {
		return Server{}, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return Server{}, err
	}
	if err := cmd.Start(); err != nil {
		return Server{}, err
	}
	server := Server{Process: cmd.Process, cmd: cmd}
	if _, err := fmt.Fscanln(stdout, &server.URL); err != nil {
		return Server{}, cmd.Wait()
	}
	return server, nil
}

// Stop kills the servers.
func (f Fleet) Stop() {
	for _, server := range f {
		_ = server.Kill()
		_ = server.cmd.Wait()
	}
}

// URL returns that of the server for the nth request.
func (f Fleet) URL(n int) string { return f[n%len(f)].URL }

func runServer(env *Env, serve Serve) error {
	go func() { // stdin closes when the parent dies
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	ctx := context.Background()
	return env.use(ctx, func() error {
		handler, err := serve(ctx, env, os.Args[1:])
		if err != nil {
			return err
		}
		url, _, err := Listen(0, handler)
		if err != nil {
			return err
		}
		fmt.Println(url)
		select {}
	})
}

// Listen serves handler on a loopback port, or on any free one for 0, until stop is called.
func Listen(port int, handler http.Handler) (url string, stop func(), _ error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return "", nil, err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	return "http://" + listener.Addr().String(), func() { _ = server.Close() }, nil
}
