// Package kuberig runs a real kube-apiserver, with RBAC, on an etcd of its own.
package kuberig

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

// Server is an API server.
type Server struct {
	*rig.Process
	Etcd       *etcdrig.Server
	Addr       string
	CAFile     string
	AdminToken string

	transport  *http.Transport
	namespaces atomic.Int64
}

// Start runs a server with these further flags.
func Start(t rig.T, flags ...string) *Server {
	t.Helper()
	cache, _ := os.UserCacheDir()
	path := rig.Need(t, "kube-apiserver", filepath.Join(cache, "dibs", "kubernetes", "bin"))
	etcd, dir, port := etcdrig.Start(t), rig.Dir(t), rig.FreePort(t)
	cert, key := rig.Certificate(t, dir)
	s := &Server{Etcd: etcd, Addr: rig.Addr(port), CAFile: cert, AdminToken: rand.Text()}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(read(t, cert))
	s.transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 256}
	t.Cleanup(s.transport.CloseIdleConnections)
	s.Process = rig.Start(t, rig.Spec{Path: path, Dir: dir, Args: append([]string{
		"--etcd-servers=http://" + etcd.Addr, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + strconv.Itoa(port),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24", "--tls-cert-file=" + cert, "--tls-private-key-file=" + key,
		"--authorization-mode=RBAC", "--token-auth-file=" + write(t, dir, "tokens", s.AdminToken+",admin,admin,system:masters\n"),
		"--service-account-issuer=https://localhost", "--service-account-key-file=" + cert, "--service-account-signing-key-file=" + key,
	}, flags...), Ready: func() error {
		_, err := s.Call(http.MethodGet, "/readyz", "")
		return err
	}})
	return s
}

func read(t rig.T, path string) []byte {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return text
}

func write(t rig.T, dir, name, text string) (path string) {
	path = filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatalf("%v", err)
	}
	return path
}

// Call makes a request as the administrator. The body is YAML or JSON, or else a merge patch.
func (s *Server) Call(method, path, body string) (string, error) {
	return s.callAs(s.AdminToken, method, path, body)
}

func (s *Server) callAs(token, method, path, body string) (string, error) {
	req, err := http.NewRequest(method, "https://"+s.Addr+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	req.Header.Set("Content-Type", "application/yaml")
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := (&http.Client{Transport: s.transport, Timeout: rig.Timeout}).Do(req)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s: %.300s", method, path, response.Status, text)
	}
	return string(text), err
}

// Must is Call for a request that has to succeed.
func (s *Server) Must(t rig.T, method, path, body string) string {
	t.Helper()
	text, err := s.Call(method, path, body)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return text
}

// Manifest returns one of those that ship with the backend.
func Manifest(t rig.T, name string) string {
	_, here, _, _ := runtime.Caller(0)
	return string(read(t, filepath.Join(filepath.Dir(here), "../../../../backend/kubelock/deploy", name)))
}

// RoleFor returns role.yaml, held to one lock by resourceNames. Those cannot cover a create.
func RoleFor(t rig.T, lock string) string {
	return strings.Replace(Manifest(t, "role.yaml"), "verbs: [get, create, patch, delete, list, watch]", `verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [dibs--floor, `+lock+`]
    verbs: [get, patch, delete]`, 1)
}

var kindPattern = regexp.MustCompile(`(?m)^apiVersion: (\S+)\nkind: (\w+)$`)

// Namespace is one test's own, with a service account.
type Namespace struct {
	*Server
	Name, Token string
}

// Namespace makes one with the manifest of a Role, such as role.yaml.
func (s *Server) Namespace(t rig.T, role string) Namespace {
	t.Helper()
	n := Namespace{Server: s, Name: "test" + strconv.FormatInt(s.namespaces.Add(1), 10)}
	s.Must(t, http.MethodPost, "/api/v1/namespaces", "metadata: {name: "+n.Name+"}")
	n.Apply(t, role)
	var issued struct{ Status struct{ Token string } }
	if err := json.Unmarshal([]byte(s.Must(t, http.MethodPost, "/api/v1/namespaces/"+n.Name+"/serviceaccounts/dibs/token", "spec: {expirationSeconds: 86400}")), &issued); err != nil {
		t.Fatalf("%v", err)
	}
	n.Token = issued.Status.Token
	rig.Eventually(t, "the Role is in force", func() error {
		if _, err := s.callAs(n.Token, http.MethodGet, n.Leases("/dibs--floor"), ""); !strings.Contains(err.Error(), "404") {
			return err
		}
		return nil
	})
	return n
}

// Apply creates a manifest's objects, and fails on any unknown field.
func (n Namespace) Apply(t rig.T, manifest string) {
	t.Helper()
	for object := range strings.SplitSeq(manifest, "\n---\n") {
		n.create(t, object)
	}
}

func (n Namespace) create(t rig.T, object string) (stored string) {
	t.Helper()
	kind, root := kindPattern.FindStringSubmatch(object), "/apis/"
	if kind[1] == "v1" {
		root = "/api/"
	}
	return n.Must(t, http.MethodPost, root+kind[1]+"/namespaces/"+n.Name+"/"+strings.ToLower(kind[2])+"s?fieldValidation=Strict", object)
}

// Leases returns the path of the namespace's Leases, followed by rest.
func (n Namespace) Leases(rest string) string {
	return "/apis/coordination.k8s.io/v1/namespaces/" + n.Name + "/leases" + rest
}

// LeaseNames lists the namespace's Leases.
func (n Namespace) LeaseNames(t rig.T) (names []string) {
	var list struct {
		Items []struct{ Metadata struct{ Name string } }
	}
	if err := json.Unmarshal([]byte(n.Must(t, http.MethodGet, n.Leases(""), "")), &list); err != nil {
		t.Fatalf("%v", err)
	}
	for _, item := range list.Items {
		names = append(names, item.Metadata.Name)
	}
	return names
}

// Kubeconfig writes a file whose context "test" is the service account, at addr.
func (n Namespace) Kubeconfig(t rig.T, addr string) (path string) {
	return n.kubeconfig(t, addr, fmt.Sprintf("token: %q", n.Token))
}

// KubeconfigWithPlugin is Kubeconfig for a user whose credentials come from a shell script.
func (n Namespace) KubeconfigWithPlugin(t rig.T, script string) (path string) {
	return n.kubeconfig(t, n.Addr, fmt.Sprintf("exec: {apiVersion: %s, interactiveMode: IfAvailable, command: sh, args: [-c, %q]}", PluginAPI, script))
}

// PluginAPI is the version that an exec plugin speaks.
const PluginAPI = "client.authentication.k8s.io/v1"

// PrintToken is the shell command with which an exec plugin gives the service account's token.
func (n Namespace) PrintToken() string {
	return fmt.Sprintf(`echo '{"apiVersion":%q,"kind":"ExecCredential","status":{"token":%q}}'`, PluginAPI, n.Token)
}

func (n Namespace) kubeconfig(t rig.T, addr, user string) (path string) {
	return write(t, rig.Dir(t), "kubeconfig", fmt.Sprintf(`current-context: test
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: test, user: {%s}}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: %s}}]
`, addr, n.CAFile, user, n.Name))
}

// Plain returns an address that leads to the server without TLS, so that a rig.Proxy
// can see what goes by.
func (s *Server) Plain(t rig.T) string {
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: s.Addr}) },
		Transport: s.transport,
		ErrorLog:  log.New(io.Discard, "", 0),
	})
	t.Cleanup(func() {
		proxy.CloseClientConnections()
		proxy.Close()
	})
	return proxy.Listener.Addr().String()
}
