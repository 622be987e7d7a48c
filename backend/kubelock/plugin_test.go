package kubelock_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
)

// slowPlugin takes longer than a call may.
const slowPlugin = "sleep 3.2; "

func (s space) withPlugin(script string) *rest.Config {
	config := s.configFor("")
	config.ExecProvider = &clientcmdapi.ExecConfig{
		APIVersion: kuberig.PluginAPI, InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "sh", Args: []string{"-c", script},
	}
	return config
}

func TestACertificateFromAPluginIsHandedOn(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"message":"leases.coordination.k8s.io: not found"}`, http.StatusNotFound)
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	defer server.Close()
	s, dir := space{TB: t}, t.TempDir()
	certFile, keyFile := rig.Certificate(t, dir)
	cert, err := os.ReadFile(certFile)
	s.must(err)
	key, err := os.ReadFile(keyFile)
	s.must(err)
	reply := filepath.Join(dir, "reply")
	s.must(os.WriteFile(reply, fmt.Appendf(nil, `{"apiVersion":%q,"kind":"ExecCredential","status":{"clientCertificateData":%q,"clientKeyData":%q}}`, kuberig.PluginAPI, cert, key), 0o600))
	usePlugin := func(command string) {
		path := filepath.Join(dir, "kubeconfig")
		s.must(os.WriteFile(path, fmt.Appendf(nil, `current-context: c
clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: c, user: {exec: {apiVersion: %s, interactiveMode: Never, command: %q, args: [%q]}}}]
contexts: [{name: c, context: {cluster: c, user: c, namespace: c}}]
`, server.URL, kuberig.PluginAPI, command, reply), 0o600))
		t.Setenv("KUBECONFIG", path)
	}

	usePlugin("cat")
	credentials, err := driver.LogIn(t.Context(), "Kubernetes://")
	s.must(err)
	usePlugin("false")
	locks, err := driver.Open(t.Context(), "k8s://", driver.NopListener(""), driver.OpenOptions{Credentials: credentials})
	s.must(err)
	s.must(locks.Close())
}

var pluginTests = map[string]func(space){
	"ASlowPluginIsWaitedFor": func(s space) {
		s.must(s.clientOn(s.withPlugin(slowPlugin+s.PrintToken())).Do(s.Context(), "n", nothing, dibs.WithWait(0)))
	},

	"APluginThatFailsIsNamed": func(s space) {
		s.wantErr(s.clientOn(s.withPlugin("exit 7")).Ping(s.Context()), dibs.ErrUnavailable, "exit code 7")
	},
}
