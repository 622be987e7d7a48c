package natslock

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/natsrig"
)

func TestG1_AMirrorThatLagsAnswersNoRead(t *testing.T) {
	t.Parallel()
	url := natsrig.Start(t).URL()
	ctx, js, locks := t.Context(), admin(t, url), client(t, url)
	hold(t, locks)
	_, err := locks.Once(ctx, "charge", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
	must(t, err)

	// A mirror that begins after those writes lacks them for good.
	ack, err := js.Publish(ctx, "$KV.dibs.other", []byte{1})
	must(t, err)
	_, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "copy", Mirror: &jetstream.StreamSource{Name: "dibs", OptStartSeq: ack.Sequence}})
	must(t, err)
	eventually(t, "the mirror answers for the bucket", func(ctx context.Context) error {
		reply, err := js.Conn().RequestWithContext(ctx, "$JS.API.DIRECT.GET.KV_dibs.$KV.dibs.other", nil)
		if err == nil && reply.Header.Get(nats.JSStream) != "KV_copy" {
			return errors.New("the bucket answers")
		}
		return err
	})

	for range 20 {
		if _, found, err := locks.Recall(ctx, "charge"); !found {
			t.Fatalf("the record is missing, so Once would run again: %v", err)
		}
		if status, err := locks.Inspect(ctx, "n"); len(status.Holders) != 1 {
			t.Fatalf("the lock reads as %+v, %v", status, err)
		}
	}
}

func TestWhatWasRemovedStaysGoneAfterACrash(t *testing.T) {
	t.Parallel()
	server := natsrig.Start(t)
	ctx, url, js := t.Context(), server.URL()+"?recovery=0", admin(t, server.URL())
	locks := client(t, url)
	lease, err := locks.Acquire(ctx, "deploy")
	must(t, err)
	ticket, err := lease.Detach(ctx, time.Hour)
	must(t, err)
	_, err = locks.Once(ctx, "charge", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
	must(t, err)

	// What follows goes into a later file of the stream.
	for i := range 15 {
		_, err := js.Publish(ctx, fmt.Sprint("$KV.dibs.other", i), make([]byte, 1_000_000))
		must(t, err)
	}
	must(t, locks.ReleaseTicket(ctx, ticket))
	_, err = locks.Forget(ctx, "charge")
	must(t, err)

	// This name is cleaned away no sooner than those could be.
	must(t, locks.Do(ctx, "last", nothing))
	digest := sha256.Sum256([]byte("last"))
	rig.Eventually(t, "idle names are cleaned away", func() error {
		stream, err := js.Stream(ctx, "KV_dibs")
		must(t, err)
		_, err = stream.GetLastMsgForSubject(ctx, fmt.Sprintf("$KV.dibs.dibs-lock-%x", digest[:16]))
		if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return errors.Join(errors.New("it is there"), err)
		}
		return nil
	})
	must(t, locks.Close())
	server.Restart()

	after := client(t, url)
	if status, err := after.Inspect(ctx, "deploy"); err != nil || len(status.Holders) > 0 {
		t.Errorf("the ticket is back: %+v, %v", status, err)
	}
	if _, found, err := after.Recall(ctx, "charge"); err != nil || found {
		t.Errorf("the record is back: %v", err)
	}
}

// NATS 2.9 loads the tenth file before the ninth, and then drops every write to a key that is in both.
func TestACrashJustAfterTheTenthFileWasBegunBlocksNoLock(t *testing.T) {
	t.Parallel()
	server := natsrig.Start(t)
	ctx, url, js := t.Context(), server.URL()+"?recovery=0", admin(t, server.URL())
	_, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "dibs"})
	must(t, err)
	fillUpTo := func(file int) {
		for !server.HasFile("KV_dibs", file) {
			_, err := js.Publish(ctx, "$KV.dibs.other", make([]byte, 500_000))
			must(t, err)
		}
	}
	fillUpTo(9)
	locks := client(t, url)
	var ticket dibs.Ticket
	for _, name := range []string{"keeps the ninth file", "deploy"} {
		lease, err := locks.Acquire(ctx, name)
		must(t, err)
		ticket, err = lease.Detach(ctx, time.Hour)
		must(t, err)
	}
	fillUpTo(10)
	must(t, locks.ReleaseTicket(ctx, ticket))
	must(t, locks.Close())
	server.Restart()

	after := client(t, url)
	eventually(t, "the lock can be taken", func(ctx context.Context) error { return after.Do(ctx, "deploy", nothing) })
}

func TestLookingMakesNoBucket(t *testing.T) {
	t.Parallel()
	url := natsrig.Start(t).URL()
	ctx, locks := t.Context(), client(t, url+"/mistyped")
	must(t, locks.Ping(ctx))
	for status, err := range locks.List(ctx, "") {
		t.Errorf("it lists %+v, %v", status, err)
	}
	if status, err := locks.Inspect(ctx, "n"); err != nil || len(status.Holders) > 0 {
		t.Errorf("it shows %+v, %v", status, err)
	}
	if _, found, err := locks.Recall(ctx, "key"); err != nil || found {
		t.Errorf("it recalls a record: %v", err)
	}
	for name := range admin(t, url).StreamNames(ctx).Name() {
		t.Errorf("the stream %s was made", name)
	}

	hold(t, client(t, url+"/mistyped"))
	if status, err := locks.Inspect(ctx, "n"); len(status.Holders) != 1 {
		t.Errorf("once the bucket is there, it shows %+v, %v", status, err)
	}
}

func TestG11_ABucketThatLosesLocksIsRefusedByName(t *testing.T) {
	t.Parallel()
	url := natsrig.Start(t).URL()
	js := admin(t, url)
	for saying, config := range map[string]jetstream.KeyValueConfig{
		"no TTL":    {Bucket: "expiring", TTL: time.Hour},
		"a file":    {Bucket: "memory", Storage: jetstream.MemoryStorage},
		"no mirror": {Bucket: "copy", Mirror: &jetstream.StreamSource{Name: "other"}},
	} {
		_, err := js.CreateKeyValue(t.Context(), config)
		must(t, err)
		_, err = dibs.Open(t.Context(), url+"/"+config.Bucket)
		wantErr(t, err, errors.ErrUnsupported, saying)
	}
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "KV_ring", Subjects: []string{"$KV.ring.>"}, MaxMsgsPerSubject: 1, MaxBytes: 1 << 20})
	must(t, err)
	_, err = dibs.Open(t.Context(), url+"/ring")
	wantErr(t, err, errors.ErrUnsupported, "not discard")
}

func TestPermissions(t *testing.T) {
	t.Parallel()
	const forItsBucket = `"$JS.API.INFO", "$JS.API.*.*.KV_dibs", "$JS.API.*.*.KV_dibs.>", "$JS.API.*.*.*.KV_dibs", "$JS.API.*.*.*.KV_dibs.>", "$KV.dibs.>"`
	const documented = `"$JS.API.INFO", "$JS.API.STREAM.*.KV_dibs", "$JS.API.STREAM.MSG.GET.KV_dibs", "$JS.API.DIRECT.GET.KV_dibs.>", "$JS.API.CONSUMER.*.KV_dibs.>", "$JS.API.CONSUMER.MSG.NEXT.KV_dibs.*", "$KV.dibs.>"`
	server := natsrig.Start(t, natsrig.Config(t, fmt.Sprintf(`authorization { users: [
		{user: root, password: p}
		{user: bucket, password: p, permissions: {publish: [%s], subscribe: "_INBOX.>"}}
		{user: least, password: p, permissions: {publish: [%s], subscribe: "own.>"}}
		{user: noconsumer, password: p, permissions: {publish: {deny: "$JS.API.CONSUMER.>"}}}
	]}`, forItsBucket, documented)))
	as := func(user string) string { return "nats://" + user + ":p@" + server.Addr }
	ctx, js := t.Context(), admin(t, as("root"))

	for _, url := range []string{as("bucket"), as("least") + "?inbox-prefix=own"} {
		locks := client(t, url)
		must(t, locks.Do(ctx, "n", nothing))
		must(t, locks.Close())
		must(t, js.DeleteKeyValue(ctx, "dibs"))
	}
	wantErr(t, client(t, as("noconsumer")).Do(ctx, "n", nothing), errors.ErrUnsupported, "$JS.API.CONSUMER.INFO.KV_dibs")
	must(t, client(t, as("noconsumer")+"?recovery=0").Do(ctx, "n", nothing))
}

func TestDoctorTellsOfTheLateSyncTheVersionAndRecovery(t *testing.T) {
	t.Parallel()
	url := natsrig.Start(t).URL()
	store, err := driver.Open(t.Context(), url, driver.NopListener(""), driver.OpenOptions{})
	must(t, err)
	defer store.Close()
	found := map[string]driver.Finding{}
	for _, finding := range store.Diagnose(t.Context()) {
		found[finding.Check] = finding
	}
	if sync := found["sync"]; sync.Verdict != driver.Warning || !strings.Contains(sync.Detail, "ticket") || !strings.Contains(sync.Cure, "sync_interval") {
		t.Errorf("on syncing it says %+v", sync)
	}
	version := admin(t, url).Conn().ConnectedServerVersion()
	if _, warns := found["version"]; warns != strings.HasPrefix(version, "2.9.") {
		t.Errorf("on the version %s it says %+v", version, found["version"])
	}
	if found["recovery"].Verdict != driver.OK {
		t.Errorf("on recovery it says %+v", found["recovery"])
	}
}

func TestAForgetWhoseReplyIsLostSparesALaterRecord(t *testing.T) {
	t.Parallel()
	server := natsrig.Start(t)
	proxy := rig.NewProxy(t, server.Addr)
	ctx, runner, forgetter := t.Context(), client(t, server.URL()), client(t, "nats://"+proxy.Addr)
	record := func(value string) {
		_, err := runner.Once(ctx, "key", time.Hour, func(context.Context) ([]byte, error) { return []byte(value), nil })
		must(t, err)
	}
	record("first")
	must(t, forgetter.Do(ctx, "n", nothing))

	lost, forgotten := proxy.LoseReply(`once:key"`), make(chan error, 1)
	go func() {
		found, err := forgetter.Forget(ctx, "key")
		if !found && err == nil {
			t.Error("Forget says that there was no record")
		}
		forgotten <- err
	}()
	<-lost
	proxy.BlackHole()
	rig.Eventually(t, "the record is forgotten", func() error {
		if _, found, err := runner.Recall(ctx, "key"); found || err != nil {
			return errors.Join(errors.New("it is there"), err)
		}
		return nil
	})
	record("second")
	proxy.Heal()
	<-forgotten
	if result, _, err := runner.Recall(ctx, "key"); string(result.Value) != "second" {
		t.Errorf("the record is %q: %v", result.Value, err)
	}
}

func TestG11_ReplicasAreRefusedByName(t *testing.T) {
	t.Parallel()
	cluster, _, other := clusterWithBucket(t, 3)
	eventually(t, "the bucket is refused", func(ctx context.Context) error {
		locks, err := dibs.Open(ctx, cluster.Servers[other].URL())
		if err == nil {
			t.Fatalf("it opens, and closes with %v", locks.Close())
		}
		if errors.Is(err, dibs.ErrUnavailable) {
			return err
		}
		wantErr(t, err, errors.ErrUnsupported, "one replica")
		return nil
	})
}
