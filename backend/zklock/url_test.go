package zklock_test

import (
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/zklock"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/zkrig"
)

func open(t *testing.T, url string) *dibs.Client {
	t.Helper()
	c, err := dibs.Open(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func wantRefusal(t *testing.T, url string, target error, mention string) {
	t.Helper()
	var err error
	rig.Eventually(t, "it is refused with "+mention, func() error { // a JVM can be too slow to refuse
		_, err = dibs.Open(t.Context(), url)
		if err != nil && !strings.Contains(err.Error(), mention) {
			return err
		}
		return nil
	})
	wantErr(t, err, target, mention)
	if strings.Contains(err.Error(), "secret") {
		t.Fatalf("the error shows the password: %v", err)
	}
}

func TestBadInputIsRefusedByName(t *testing.T) {
	addr := rig.Addr(rig.FreePort(t))
	for rest, mention := range map[string]string{
		"/locks":                              "no ZooKeeper server",
		"a:secret@" + addr + "?timout=1":      `"timout"`,
		addr + "/a//b":                        "not a ZooKeeper path",
		addr + "/a/..":                        "not a ZooKeeper path",
		addr + "/zookeeper/locks":             "reserved",
		addr + "/" + strings.Repeat("x", 255): "limit is 255",
		addr + "?connect_timeout=soon":        "must be a time",
		"alice@" + addr:                       "a password",
		":secret@" + addr:                     "needs a user",
	} {
		wantRefusal(t, "zk://"+rest, dibs.ErrInvalid, mention)
	}
	for mention, backend := range map[string]dibs.Backend{
		"no ZooKeeper server": zklock.New(nil, "/locks"),
		"with the root apart": zklock.New([]string{addr + "/locks"}, ""),
		"use dibs.Open":       zklock.New([]string{"zk://" + addr}, ""),
		"such as /locks":      zklock.New([]string{addr}, "locks"),
		"dialer is nil":       zklock.New([]string{addr}, "", zklock.WithDialer(nil)),
	} {
		wantErr(t, connect(t, backend).Do(t.Context(), "n", nothing), dibs.ErrInvalid, mention)
	}
}

func TestOpenNeedsOneServerThatAnswers(t *testing.T) {
	addr, root := setUp(t)
	dead, silent := rig.Addr(rig.FreePort(t)), rig.NewProxy(t, addr)
	silent.BlackHole()
	wantRefusal(t, "zk://a:secret@"+dead, dibs.ErrUnavailable, "refused")
	c, observer := open(t, "zk://"+dead+","+silent.Addr+","+addr+root+"/"), dialRaw(t, addr)
	if exists, _, err := observer.Exists(root); exists || err != nil {
		t.Fatalf("opening made the root: %v", err)
	}
	acquire(t, c, "n")
	wantBusy(t, client(t, dead+", "+addr, root), "n")
}

func TestLookingAtAnUnusedStoreMakesNothing(t *testing.T) {
	addr, root := setUp(t)
	c, b := open(t, "zk://"+addr+root), attach(t, zklock.New([]string{addr}, root))
	if status := inspect(t, c, "n"); len(status.Holders)+len(status.Waiters) > 0 {
		t.Fatalf("it shows %+v", status)
	}
	for status, err := range c.List(t.Context(), "") {
		t.Fatalf("it lists %+v, %v", status, err)
	}
	must(t, b.Ping(t.Context()))
	if exists, _, err := dialRaw(t, addr).Exists(path.Dir(root)); exists || err != nil {
		t.Fatalf("the root's parent was made: %v", err)
	}
}

func TestOrdinaryNamesStayReadableUnderTheDefaultRoot(t *testing.T) {
	addr, _ := setUp(t)
	c := open(t, "zk://"+addr)
	for _, name := range []string{"stock:42", "库存 v1.2", "a/b", "100%", "..", "🔒"} {
		acquire(t, c, name)
	}
	want := []string{"%2E%2E", "%F0%9F%94%92", "100%25", "a%2Fb", "stock:42", "库存 v1.2"}
	if nodes := slices.Sorted(slices.Values(dialRaw(t, addr).children("/dibs"))); !slices.Equal(nodes, want) {
		t.Fatalf("the nodes are %q, want %q", nodes, want)
	}
}

func TestDigestAuthenticationKeepsOthersOffOurNodes(t *testing.T) {
	addr, root := setUp(t)
	const password = "secret:/@"
	proxy := rig.NewProxy(t, addr)
	c := open(t, "zk://alice:"+url.QueryEscape(password)+"@"+proxy.Addr+root)
	lease := acquire(t, c, "n")
	wantOnce(t, c, "k", time.Hour, "v", "v")
	proxy.DropConnections()
	must(t, lease.Extend(t.Context()))
	wantBusy(t, connect(t, zklock.New([]string{addr}, root, zklock.WithDigestAuth("alice", password))), "n")

	alice, anonymous := dialRaw(t, addr), dialRaw(t, addr)
	must(t, alice.AddAuth("digest", []byte("alice:"+password)))
	node := root + "/n/" + alice.children(root + "/n")[0]
	bucket, record := recordPath(root, "k")
	for _, node := range []string{root, root + "/n", node, bucket, record} {
		acl, _, err := alice.GetACL(node)
		if err != nil || !slices.Equal(acl, zk.DigestACL(zk.PermAll, "alice", password)) {
			t.Errorf("%s has the ACL %v, %v", node, acl, err)
		}
	}
	wantErr(t, anonymous.Delete(node, -1), zk.ErrNoAuth)
	wantRefusal(t, "zk://alice:not-the-secret@"+addr+root, dibs.ErrUnavailable, "check the user and password")
	wantErr(t, client(t, addr, root).Do(t.Context(), "m", nothing), dibs.ErrUnavailable, "denies access")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	dir, port := rig.Dir(t), rig.FreePort(t)
	cert, key := rig.Certificate(t, dir)
	var both []byte
	for _, file := range []string{key, cert} {
		pem, err := os.ReadFile(file)
		must(t, err)
		both = append(both, pem...)
	}
	keyStore := filepath.Join(dir, "both.pem")
	must(t, os.WriteFile(keyStore, both, 0o600))
	server := zkrig.Start(t,
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
		"secureClientPortAddress=127.0.0.1", "secureClientPort="+strconv.Itoa(port),
		"ssl.keyStore.location="+keyStore, "ssl.trustStore.location="+cert)
	secure := "zk://" + rig.Addr(port) + zkrig.Root
	mutual := "?tls_ca=" + cert + "&tls_cert=" + cert + "&tls_key=" + key

	var c *dibs.Client
	rig.Eventually(t, "the secure port serves", func() (err error) {
		c, err = dibs.Open(t.Context(), secure+mutual)
		return err
	})
	t.Cleanup(func() { must(t, c.Close()) })
	lease := acquire(t, c, "n")
	wantBusy(t, open(t, server.URL()), "n")
	pending := enqueue(t, open(t, secure+mutual), "n")
	must(t, lease.Release(t.Context()))
	granted(t, pending)

	wantRefusal(t, secure+"?tls=on", dibs.ErrUnavailable, "tls_ca=FILE")
	wantRefusal(t, secure+mutual+"&tls_server_name=other.invalid", dibs.ErrUnavailable, "tls_server_name=NAME")
	wantRefusal(t, secure, dibs.ErrUnavailable, "add tls=on")
	wantRefusal(t, "zk://"+commonServer(t)+mutual, dibs.ErrUnavailable, "take the TLS parameters out")
	wantLockRefused(t, zklock.New([]string{rig.Addr(port)}, zkrig.Root, zklock.WithTLS(nil)), dibs.ErrUnavailable, "certificate")
}
