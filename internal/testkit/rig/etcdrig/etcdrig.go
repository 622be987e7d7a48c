// Package etcdrig starts etcd, as one member or as a cluster of three.
package etcdrig

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// Prefix is the path in the URLs that this package gives.
const Prefix = "/locks"

// Server is one member.
type Server struct {
	*rig.Process
	Addr string // of its client port
	Dir  string

	CertFile, KeyFile string // set by StartTLS: its CA, and a client's certificate too

	t                     rig.T
	peerAddr, metricsAddr string
	root                  []string // etcdctl's flag for the root user, once there is one
}

// URL is the dibs URL of this member alone, without TLS or credentials.
func (s *Server) URL() string { return "etcd://" + s.Addr + Prefix }

// Start runs a cluster of one member, which does not wait for its disk. A flag,
// such as "--unsafe-no-fsync=false", overrides a default.
func Start(t rig.T, flags ...string) *Server {
	t.Helper()
	s := newServer(t)
	s.startAlone(flags)
	return s
}

// StartTLS is Start with a client port that speaks TLS alone. Add
// "--client-cert-auth" to have it demand a certificate.
func StartTLS(t rig.T, flags ...string) *Server {
	t.Helper()
	s := newServer(t)
	s.CertFile, s.KeyFile = rig.Certificate(t, s.Dir)
	if slices.Contains(flags, "--client-cert-auth") {
		flags = append(slices.Clone(flags), "--trusted-ca-file="+s.CertFile)
	}
	s.startAlone(append([]string{"--cert-file=" + s.CertFile, "--key-file=" + s.KeyFile}, flags...))
	return s
}

func newServer(t rig.T) *Server {
	t.Helper()
	addr := func() string { return rig.Addr(rig.FreePort(t)) }
	return &Server{t: t, Dir: rig.Dir(t), Addr: addr(), peerAddr: addr(), metricsAddr: addr()}
}

func (s *Server) startAlone(flags []string) {
	s.t.Helper()
	peerURL := "http://" + s.peerAddr
	s.start("only", peerURL, append([]string{"--initial-cluster=only=" + peerURL, "--unsafe-no-fsync"}, flags...), s.Healthy)
}

// AddLearner adds a member that does not vote to a cluster that Start made.
func (s *Server) AddLearner() *Server {
	s.t.Helper()
	learner := newServer(s.t)
	peerURL := "http://" + learner.peerAddr
	rig.Run(s.t, s.Ctl("member", "add", "learner", "--learner", "--peer-urls="+peerURL))
	flags := []string{"--initial-cluster=only=http://" + s.peerAddr + ",learner=" + peerURL, "--initial-cluster-state=existing", "--unsafe-no-fsync"}
	learner.start("learner", peerURL, flags, learner.Healthy)
	return learner
}

func (s *Server) start(name, peerURL string, flags []string, ready func() error) {
	s.t.Helper()
	s.Process = rig.Start(s.t, rig.Spec{
		Path: rig.Need(s.t, "etcd"), Dir: s.Dir, Ready: ready,
		Args: append([]string{
			"--name=" + name, "--data-dir=" + filepath.Join(s.Dir, "data"), "--logger=zap", "--log-level=warn", "--bcrypt-cost=4",
			"--listen-client-urls=" + s.clientURL(), "--advertise-client-urls=" + s.clientURL(),
			"--listen-peer-urls=http://" + s.peerAddr, "--initial-advertise-peer-urls=" + peerURL,
			"--listen-metrics-urls=http://" + s.metricsAddr,
		}, flags...),
	})
}

func (s *Server) clientURL() string {
	if s.CertFile != "" {
		return "https://" + s.Addr
	}
	return "http://" + s.Addr
}

// Ctl is the command line of etcdctl on this member, as root if there is one.
func (s *Server) Ctl(args ...string) rig.Spec {
	s.t.Helper()
	flags := append([]string{"--endpoints=" + s.clientURL(), "--dial-timeout=30s", "--command-timeout=30s"}, s.root...)
	if s.CertFile != "" {
		flags = append(flags, "--cacert="+s.CertFile, "--cert="+s.CertFile, "--key="+s.KeyFile)
	}
	return rig.Spec{Path: rig.Need(s.t, "etcdctl"), Dir: s.Dir, Args: append(flags, args...)}
}

// AddUser makes a user with one permission, "read" or "readwrite", on the keys that
// begin with prefix.
func (s *Server) AddUser(user, password, permission, prefix string) {
	s.t.Helper()
	rig.Run(s.t, s.Ctl("user", "add", user+":"+password))
	rig.Run(s.t, s.Ctl("role", "add", user))
	rig.Run(s.t, s.Ctl("role", "grant-permission", user, "--prefix", permission, prefix))
	rig.Run(s.t, s.Ctl("user", "grant-role", user, user))
}

// EnableAuth makes the user root, and turns away clients without a user.
func (s *Server) EnableAuth(rootPassword string) {
	s.t.Helper()
	rig.Run(s.t, s.Ctl("user", "add", "root:"+rootPassword))
	rig.Run(s.t, s.Ctl("auth", "enable"))
	s.root = []string{"--user=root:" + rootPassword}
}

// Healthy returns nil if the member is part of a quorum and has no alarm.
func (s *Server) Healthy() error {
	_, err := s.get("/health")
	return err
}

// Metric returns a figure without labels, such as "etcd_server_is_leader".
func (s *Server) Metric(name string) (float64, error) {
	page, err := s.get("/metrics")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(page) {
		if value, ok := strings.CutPrefix(line, name+" "); ok {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, fmt.Errorf("%s has no metric %s", s.Addr, name)
}

var monitor = &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

func (s *Server) get(path string) (string, error) {
	response, err := monitor.Get("http://" + s.metricsAddr + path)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s of %s: %s", path, s.Addr, page)
	}
	return string(page), err
}
