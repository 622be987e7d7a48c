package etcdlock_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/etcdlock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

const recordKey = under + "\x1erecord/\x1eonce:"

func once(t *testing.T, locks *dibs.Client, key string, keep time.Duration, value string) dibs.Result {
	t.Helper()
	result, err := locks.Once(t.Context(), key, keep, func(context.Context) ([]byte, error) { return []byte(value), nil })
	must(t, err)
	return result
}

func TestARecordExpiresThoughEtcdKeepsRestarting(t *testing.T) {
	server, raw := setUp(t)
	const keep = 5 * time.Second
	began := time.Now()
	once(t, open(t, server.URL()), "by URL", keep, "first")
	own := dibs.New(etcdlock.New(raw, etcdlock.WithPrefix(etcdrig.Prefix)))
	once(t, own, "by New", keep, "first")
	once(t, own, "long", time.Hour, "first")
	must(t, own.Close())
	for ended := time.Now(); time.Since(ended) < keep+3*time.Second; time.Sleep(time.Second) {
		server.Restart()
	}

	locks := open(t, server.URL())
	for _, key := range []string{"by URL", "by New"} {
		if once(t, locks, key, time.Hour, "second").Replayed {
			t.Errorf("%q is still done after %v", key, time.Since(began))
		}
		if result := once(t, locks, key, time.Hour, "third"); string(result.Value) != "second" {
			t.Errorf("the second run of %q was not recorded: %+v", key, result)
		}
	}
	if result, found, err := locks.Recall(t.Context(), "long"); !found || result.Remaining > time.Hour-keep {
		t.Errorf("the record of an hour is %+v, %v", result, err)
	}
}

// setBack makes a record's end by the clocks sooner, and leaves its lease.
func setBack(t *testing.T, raw *clientv3.Client, key string, by time.Duration) {
	t.Helper()
	got, err := raw.Get(t.Context(), recordKey+key)
	must(t, err)
	value := string(got.Kvs[0].Value)
	_, rest, _ := strings.Cut(value, `"until":`)
	text, _, _ := strings.Cut(rest, "}")
	until, err := strconv.ParseInt(text, 10, 64)
	must(t, err)
	value = strings.Replace(value, text, strconv.FormatInt(until-by.Milliseconds(), 10), 1)
	must(t, errOf(raw.Put(t.Context(), recordKey+key, value, clientv3.WithIgnoreLease())))
}

func TestNoClockEndsARecordWhoseLeaseWasNotRestarted(t *testing.T) {
	server, raw := setUp(t)
	locks := open(t, server.URL())
	once(t, locks, "k", time.Hour, "first")
	setBack(t, raw, "k", 2*time.Hour)
	if !once(t, locks, "k", time.Hour, "second").Replayed {
		t.Fatal("it ran again")
	}
	server.Restart()
	if found, err := open(t, server.URL()).Forget(t.Context(), "k"); found || err != nil {
		t.Fatalf("after an election Forget gives %v, %v", found, err)
	}
}

// withClockOff returns a URL of server at which its pages tell a time that is off.
func withClockOff(t *testing.T, server *etcdrig.Server, off time.Duration) string {
	front := httptest.NewUnstartedServer(nil)
	front.Config.Protocols = new(http.Protocols)
	front.Config.Protocols.SetHTTP1(true)
	front.Config.Protocols.SetUnencryptedHTTP2(true)
	toEtcd := &http.Transport{Protocols: new(http.Protocols)}
	toEtcd.Protocols.SetUnencryptedHTTP2(true)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: server.Addr})
	proxy.Transport = toEtcd
	front.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.Header().Set("Date", time.Now().Add(off).UTC().Format(http.TimeFormat))
			return
		}
		proxy.ServeHTTP(w, r)
	})
	front.Start()
	t.Cleanup(front.Close)
	return "etcd://" + front.Listener.Addr().String() + etcdrig.Prefix
}

func TestOneWrongClockDoesNotCutARecordShort(t *testing.T) {
	server, raw := setUp(t)
	once(t, open(t, withClockOff(t, server, time.Hour)), "by a slow host", time.Hour, "first")
	once(t, open(t, server.URL()), "for a fast host", time.Hour, "first")
	// The hosts' clocks cannot be moved, so the times that they would have seen are.
	setBack(t, raw, "by a slow host", 90*time.Minute)
	setBack(t, raw, "for a fast host", 90*time.Minute)
	server.Restart()
	if !once(t, open(t, server.URL()), "by a slow host", time.Hour, "second").Replayed {
		t.Error("a writer's slow clock let the work run again")
	}
	if !once(t, open(t, withClockOff(t, server, -time.Hour)), "for a fast host", time.Hour, "second").Replayed {
		t.Error("a reader's fast clock let the work run again")
	}
}

func TestAForgetOrBreakWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	server, _ := setUp(t)
	link, locks := rig.NewProxy(t, server.Addr), open(t, server.URL())
	d, _ := openDriver(t, "etcd://"+link.Addr+etcdrig.Prefix)
	const inEachTransaction = "\x1etombstone/"

	// The proxy cuts the connection at the server's next frame. That can be one of gRPC's
	// own, sent before the deletion is made, and then the case is tried again under a new name.
	untilDeleted := func(try func(name string) (deleted bool)) {
		for i := range 10 {
			if try(strconv.Itoa(i)) {
				return
			}
		}
		t.Fatal("no deletion went through")
	}

	untilDeleted(func(key string) bool {
		once(t, locks, key, time.Hour, "first")
		lost := link.LoseReply(inEachTransaction)
		forgotten := make(chan error, 1)
		go func() { forgotten <- trueOrError(d.Forget(t.Context(), driver.OnceName(key))) }()
		receive(t, lost)
		deleted := !once(t, locks, key, time.Hour, "second").Replayed
		must(t, receive(t, forgotten))
		if result := once(t, locks, key, time.Hour, "third"); deleted && string(result.Value) != "second" {
			t.Errorf("the later record is gone: %+v", result)
		}
		return deleted
	})

	other, _ := openDriver(t, server.URL())
	untilDeleted(func(name string) bool {
		holder := hold(t, other, name, time.Hour)
		lost := link.LoseReply(inEachTransaction)
		must(t, trueOrError(d.Break(t.Context(), name, holder.ID)))
		receive(t, lost)
		status, err := other.Inspect(t.Context(), name)
		must(t, err)
		return len(status.Holders) == 0
	})
}

func trueOrError(done bool, err error) error {
	if !done && err == nil {
		return errors.New("it reports false although it worked")
	}
	return nil
}
