package etcdlock_test

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/etcdlock"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

const secret = "hunter2"

func wantRefusal(t *testing.T, url string, kind error, words ...string) {
	t.Helper()
	err := errOf(dibs.Open(t.Context(), url))
	wantErr(t, err, kind, words...)
	if strings.Contains(err.Error(), secret) {
		t.Fatalf("the error holds the password: %v", err)
	}
}

func TestBadURLsAreRefusedByName(t *testing.T) {
	t.Parallel()
	down := rig.Addr(rig.FreePort(t))
	at := "etcd://app:" + secret + "@" + down
	for url, words := range map[string]string{
		"etcd://":                            "names no etcd member",
		"etcd:///locks":                      "names no etcd member",
		"etcd://" + secret + "@" + down:      "both a user and a password",
		"etcd://:" + secret + "@" + down:     "both a user and a password",
		"etcd://a:" + secret + "/x@" + down:  "percent-encode",
		at + "000":                           "port",
		"etcd://http://a,https://b":          "http:// and https://",
		"etcd://http://a?tls=on":             "http://",
		"etcd://https://a?tls=off":           "tls=off",
		"etcd://http://u:" + secret + "/x@a": "percent-encode",
		at + ",":                             "host",
		at + "/a%00b":                        "control character",
		at + "/" + strings.Repeat("p", 255):  "limit is 255",
		at + "?tsl=on":                       `"tsl"`,
		at + "?password=" + secret:           `"password"`,
		at + "?connect_timeout=soon":         "connect_timeout",
		at + "?tls_ca=" + t.TempDir() + "/x": "tls_ca",
	} {
		wantRefusal(t, url, dibs.ErrInvalid, words)
	}
	wantRefusal(t, at, dibs.ErrUnavailable, down, "refused")
}

func TestBadArgumentsToNewAreRefusedByName(t *testing.T) {
	t.Parallel()
	for words, backend := range map[string]dibs.Backend{
		"client is nil":     etcdlock.New(nil),
		"control character": etcdlock.New(dial(t, direct, rig.Addr(rig.FreePort(t))), etcdlock.WithPrefix("\x1e")),
	} {
		locks := dibs.New(backend)
		wantErr(t, locks.Ping(t.Context()), dibs.ErrInvalid, words)
		_ = locks.Close()
	}
}

func TestOpenPassesOverAMemberThatIsDownAndWaitsAsLongAsItIsTold(t *testing.T) {
	server, _ := setUp(t)
	must(t, open(t, "etcd://"+rig.Addr(rig.FreePort(t))+","+server.Addr).Do(t.Context(), "n", nothing))

	link := rig.NewProxy(t, server.Addr)
	link.BlackHole()
	defer time.AfterFunc(4*time.Second, link.Heal).Stop()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	wantErr(t, errOf(dibs.Open(ctx, "etcd://"+link.Addr)), context.DeadlineExceeded)
	open(t, "etcd://"+link.Addr+"?connect_timeout=60")
}

func TestHostsMayBeWrittenAsEtcdctlTakesThem(t *testing.T) {
	plain, _ := setUp(t)
	secure := etcdrig.StartTLS(t)
	plain.AddUser("app", secret, "readwrite", under)
	plain.EnableAuth("root")
	acquire(t, open(t, "etcd://app:"+secret+"@"+plain.Addr+etcdrig.Prefix), "n")
	acquire(t, open(t, secure.URL()+"?skip_verify=on"), "n")
	for _, url := range []string{
		"etcd://app:" + secret + "@http://" + plain.Addr + etcdrig.Prefix,
		"etcd://app:" + secret + "@http://" + plain.Addr + ",HTTP://" + plain.Addr + etcdrig.Prefix,
		"etcd://http://app:" + secret + "@" + plain.Addr + "/,http://" + plain.Addr + etcdrig.Prefix,
		"etcd://https://" + secure.Addr + etcdrig.Prefix + "?tls_ca=" + secure.CertFile,
	} {
		wantBusy(t, open(t, url), "n")
	}
	wantRefusal(t, "etcd://https://"+secure.Addr, dibs.ErrUnavailable, "tls_ca=FILE")

	acquire(t, open(t, "etcd://root:root@"+plain.Addr+"/a,http://b"), "n") // in a prefix it is only text
	wantBusy(t, open(t, "etcd://root:root@"+plain.Addr+"/a%2Chttp%3A%2F%2Fb"), "n")
}

func TestALearnerAmongTheHostsIsPassedOver(t *testing.T) {
	server, _ := setUp(t)
	learner := server.AddLearner()
	url := "etcd://" + learner.Addr + "," + server.Addr + etcdrig.Prefix
	d, handOffs := openDriver(t, url)
	for range 10 {
		holder, waiter := request("n"), request("n")
		must(t, errOf(d.Acquire(t.Context(), holder)))
		queueUp(t, d, waiter)
		wantRenewed(t, d, holder)
		must(t, errOf(d.Release(t.Context(), holder)))
		receive(t, handOffs)
		must(t, errOf(d.Release(t.Context(), waiter)))
	}
	wantRefusal(t, learner.URL(), dibs.ErrUnavailable, "learner", "voting member")
}

func TestTLS(t *testing.T) {
	plain, _ := setUp(t)
	server := etcdrig.StartTLS(t)
	trusting := server.URL() + "?tls_ca=" + server.CertFile
	acquire(t, open(t, trusting), "n")
	wantBusy(t, open(t, server.URL()+"?skip_verify=on"), "n")
	wantBusy(t, open(t, trusting+"&tls_server_name=localhost"), "n")

	wantRefusal(t, server.URL(), dibs.ErrUnavailable, "add tls=on")
	wantRefusal(t, server.URL()+"?tls=on", dibs.ErrUnavailable, "tls_ca=FILE")
	wantRefusal(t, trusting+"&tls_server_name=other", dibs.ErrUnavailable, "tls_server_name=NAME")
	wantRefusal(t, plain.URL()+"?tls=on", dibs.ErrUnavailable, "take the TLS parameters out")
}

func TestClientCertificates(t *testing.T) {
	t.Parallel()
	server := etcdrig.StartTLS(t, "--client-cert-auth")
	trusting := server.URL() + "?tls_ca=" + server.CertFile
	must(t, open(t, trusting+"&tls_cert="+server.CertFile+"&tls_key="+server.KeyFile).Do(t.Context(), "n", nothing))
	wantRefusal(t, trusting, dibs.ErrUnavailable, "certificate")
}

func TestAuthentication(t *testing.T) {
	t.Parallel()
	const password = secret + "/@%"
	server := etcdrig.Start(t)
	server.AddUser("app", password, "readwrite", under)
	server.AddUser("viewer", password, "read", under)
	server.EnableAuth("root")
	as := func(user, path string) string {
		return "etcd://" + url.UserPassword(user, password).String() + "@" + server.Addr + path
	}

	locks := open(t, as("app", etcdrig.Prefix), dibs.WithTTL(time.Minute))
	holder := acquire(t, locks, "n")
	next := enqueue(t, open(t, as("app", etcdrig.Prefix)), "n")
	must(t, errOf(locks.Once(t.Context(), "k", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })))

	viewer := open(t, as("viewer", etcdrig.Prefix))
	if names := listed(t, viewer); len(names) != 1 {
		t.Fatalf("%q are listed", names)
	}
	errs := make([]error, 20)
	var callers sync.WaitGroup // so that their calls share requests
	for i := range errs {
		callers.Go(func() { errs[i] = viewer.Do(t.Context(), strconv.Itoa(i), nothing) })
	}
	callers.Wait()
	for _, err := range errs {
		wantErr(t, err, dibs.ErrUnavailable, "permission denied", `readwrite on the prefix "/locks/"`)
	}

	wantRefusal(t, server.URL(), dibs.ErrUnavailable, "a user and a password")
	wantRefusal(t, "etcd://app:"+secret+"@"+server.Addr, dibs.ErrUnavailable, "authentication failed")
	wantRefusal(t, as("app", "/other"), dibs.ErrUnavailable, "permission denied", `"/other/"`)

	server.Restart() // which forgets who has signed in
	awaitRenewal(t, holder)
	if err := holder.Release(t.Context()); errors.Is(err, dibs.ErrLost) {
		t.Fatal(err)
	}
	receive(t, next)
}
