//go:build linux

package release

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
)

// A pod is the container of a manifest.
type pod struct {
	Image         string
	Command, Args []string
	Env           []struct{ Name, Value string }

	flags []string // have buildah give it what a kubelet would
}

func podOf(t *testing.T, n kuberig.Namespace, manifest string) pod {
	var object struct{ Spec struct{ Containers []pod } }
	account := t.TempDir()
	host, port, err := net.SplitHostPort(n.Addr)
	if err := errors.Join(err, os.Chmod(account, 0o755), json.Unmarshal([]byte(n.PodOf(t, kuberig.Manifest(t, manifest))), &object)); err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{"token": n.Token, "namespace": n.Name, "ca.crt": read(t, n.CAFile)} {
		write(t, filepath.Join(account, name), content)
	}
	p := object.Spec.Containers[0]
	p.flags = []string{
		"--volume=" + account + ":/var/run/secrets/kubernetes.io/serviceaccount:ro",
		"--env=KUBERNETES_SERVICE_HOST=" + host, "--env=KUBERNETES_SERVICE_PORT=" + port,
		"--volume=" + t.TempDir() + ":/tmp:ro", // leaves its user nowhere to write, as a read-only root does
	}
	for _, variable := range p.Env {
		p.flags = append(p.flags, "--env="+variable.Name+"="+variable.Value)
	}
	return p
}

// runArgs run the pod in a new container.
func (p pod) runArgs(t *testing.T, b buildah) []string {
	return b.runArgs(b.container(t, p.Image), p.flags, slices.Concat(p.Command, p.Args)...)
}

func testCronJob(t *testing.T, b buildah, server *kuberig.Server) {
	job := podOf(t, server.Namespace(t, kuberig.Manifest(t, "role.yaml")), "cronjob.yaml").runArgs(t, b)
	if got := b.must(t, job...); !strings.Contains(got, "running") {
		t.Errorf("the first Job printed %q", got)
	}
	// The next tick may come before one of these, but not before both.
	if second, third := b.must(t, job...), b.must(t, job...); second != "" && third != "" {
		t.Errorf("later Jobs for the tick printed %q and %q", second, third)
	}
}

func testDeployment(t *testing.T, b buildah, server *kuberig.Server) {
	n := server.Namespace(t, kuberig.Manifest(t, "role.yaml"))
	p := podOf(t, n, "deployment.yaml")
	start := func() *rig.Process {
		spec := b.spec(p.runArgs(t, b)...)
		spec.Dir, spec.Ready = t.TempDir(), func() error { return nil }
		return rig.Start(t, spec)
	}
	lease := func() string { return n.Must(t, http.MethodGet, n.Leases("/indexer"), "") }
	await := func(text func() string, want string) {
		rig.Eventually(t, "it shows "+want, func() error {
			if got := text(); !strings.Contains(got, want) {
				return errors.New(got)
			}
			return nil
		})
	}

	leader := start()
	await(leader.Log, "holding")
	standby := start()
	await(lease, "waiters")
	if got := standby.Log(); got != "" {
		t.Errorf("the standby printed %q", got)
	}

	// Buildah would turn a TERM into a KILL. The Lease has the pid of dibs, which in a chroot is the host's.
	pid, _ := strconv.Atoi(regexp.MustCompile(`"holderIdentity":"[^:"]*:(\d+)`).FindStringSubmatch(lease())[1])
	if group, _ := syscall.Getpgid(pid); group != leader.PID() {
		t.Fatalf("the holder, %d, is not in the leader's container", pid)
	}
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	await(standby.Log, "holding")
}
