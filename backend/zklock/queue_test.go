package zklock_test

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/zklock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/zkrig"
)

// queue makes a claim for each letter: x exclusive, s shared, p one of two permits.
func (b *bare) queue(modes string, holders int) (claims []driver.Request) {
	for i, letter := range modes {
		req := request("n", driver.Exclusive, 0)
		switch letter {
		case 's':
			req.Mode = driver.Shared
		case 'p':
			req.Mode, req.Limit = driver.Permit, 2
		}
		b.ask(req, i < holders)
		claims = append(claims, req)
	}
	return claims
}

// wantWoken is exact: a session gets its notifications before any later reply.
func (b *bare) wantWoken(claims ...driver.Request) {
	b.t.Helper()
	_, err := b.Inspect(b.t.Context(), "n")
	must(b.t, err)
	var want []string
	for _, req := range claims {
		want = append(want, req.ID)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	slices.Sort(want)
	slices.Sort(b.woken)
	if !slices.Equal(b.woken, want) {
		b.t.Fatalf("woke %q, want %q", b.woken, want)
	}
	b.woken = nil
}

func TestAReleaseWakesOnlyThoseWhoCanProceed(t *testing.T) {
	addr, root := setUp(t)
	b := attach(t, zklock.New([]string{addr}, root))
	q := b.queue("xxsssxss", 1)
	b.release(q[0])
	b.wantWoken(q[1])
	b.ask(q[1], true)
	b.wantWoken()
	b.release(q[1])
	b.wantWoken(q[2:5]...)
	for _, reader := range q[2:4] {
		b.ask(reader, true)
		b.release(reader)
		b.wantWoken()
	}
	b.release(q[4])
	b.wantWoken(q[5])
}

func TestAFreePermitWakesOneWaiter(t *testing.T) {
	addr, root := setUp(t)
	b := attach(t, zklock.New([]string{addr}, root))
	q := b.queue("pppppppp", 2)
	b.wantWoken(q[2]) // the first waiter also hears of an arrival
	b.ask(q[2], false)
	for next := 2; next < 6; next++ {
		b.release(q[next-1]) // always the newer holder: q[0] stays
		b.wantWoken(q[next])
		b.ask(q[next], true)
		b.wantWoken(q[next+1]) // to take over as the first waiter
		b.ask(q[next+1], false)
	}
}

func TestG7_TheTokenIsTheCzxidAlsoInABatch(t *testing.T) {
	addr, root := setUp(t)
	c, observer := client(t, addr, root), dialRaw(t, addr)
	var pending []<-chan outcome
	for letter := range 26 {
		pending = append(pending, start(t, c, string(rune('a'+letter))))
	}
	for _, p := range pending {
		lease := granted(t, p)
		lock := root + "/" + lease.Name()
		_, stat, err := observer.Get(lock + "/" + observer.children(lock)[0])
		must(t, err)
		if lease.Token() != stat.Czxid<<driver.TurnBits {
			t.Fatalf("the token is %#x, and the czxid %#x", lease.Token(), stat.Czxid)
		}
	}
}

func TestG1_AWaiterWhoseNodeVanishedGoesToTheBack(t *testing.T) {
	addr, root := setUp(t)
	b, meddler := attach(t, zklock.New([]string{addr}, root)), dialRaw(t, addr)
	q := b.queue("xxx", 1)
	for _, child := range meddler.children(root + "/n") {
		if strings.Contains(child, q[1].ID) {
			must(t, meddler.Delete(root+"/n/"+child, -1))
		}
	}
	b.release(q[0])
	b.ask(q[1], false)
	first := b.ask(q[2], true)
	b.release(q[2])
	if second := b.ask(q[1], true); second.Token <= first.Token {
		t.Fatalf("token %d came after %d", second.Token, first.Token)
	}
}

func TestAnyForeignSequentialChildIsAnExclusiveContender(t *testing.T) {
	addr, root := setUp(t)
	c, other := client(t, addr, root), dialRaw(t, addr)
	other.put(root+"/n/notes", []byte("not sequential"), 0)
	for _, prefix := range []string{"", "lock-", "0123abcd__lock__", "_c_1-__READ__", "dibs1-s-malformed-lock-"} {
		node := other.put(root+"/n/"+prefix, nil, zk.FlagEphemeralSequential)
		wantBusy(t, c, "n", dibs.WithShared())
		pending := enqueue(t, c, "n", dibs.WithLimit(5))
		holders := inspect(t, c, "n").Holders
		if len(holders) != 1 || holders[0] != (dibs.Claim{Mode: dibs.Exclusive, Foreign: true, Age: holders[0].Age}) {
			t.Fatalf("%q shows as %+v", node, holders)
		}
		must(t, other.Delete(node, -1))
		must(t, granted(t, pending).Release(t.Context()))
	}
}

func TestG7_G8_OrderSurvivesSequenceOverflow(t *testing.T) {
	t.Parallel()
	data, seed := rig.Dir(t), zkrig.Java(t, "zookeeper")
	seed.Args = append(seed.Args, "testdata/NearOverflow.java", data)
	rig.Run(t, seed)
	addr := zkrig.Start(t, "dataDir="+data).Addr
	b := attach(t, zklock.New([]string{addr}, "/locks"))
	q := b.queue("xxxxxxxxxx", 1)
	past := slices.DeleteFunc(dialRaw(t, addr).children("/locks/n"), func(child string) bool {
		return !strings.HasSuffix(child, "2147483647") && !strings.Contains(child, "--")
	})
	if len(past) < 7 {
		t.Fatalf("only %q are past the end of the sequence", past)
	}
	last := int64(1 << 53)
	for i, req := range q {
		for _, later := range q[i+1:] {
			b.ask(later, false)
		}
		token := b.ask(req, true).Token
		if token <= last {
			t.Fatalf("token %d came after %d", token, last)
		}
		last = token
		b.release(req)
	}
}

func TestG9_TheClientRemovesIdleParentsThatItMadeAndNoOthers(t *testing.T) {
	t.Parallel()
	addr := zkrig.Start(t, "-Dznode.container.checkIntervalMs=3600000").Addr
	c, other := client(t, addr, "/locks"), dialRaw(t, addr)
	other.put("/locks/theirs", []byte("data"), 0)
	for _, name := range []string{"theirs", "a", "b", "used", "c", "d"} {
		must(t, c.Do(context.Background(), name, nothing))
		if name == "used" {
			other.put("/locks/used/lock-", nil, zk.FlagEphemeralSequential)
		}
	}
	until(t, "the parents are gone", func() bool {
		return slices.Equal(slices.Sorted(slices.Values(other.children("/locks"))), []string{"theirs", "used"})
	})
	if data, stat, err := other.Get("/locks/theirs"); err != nil || string(data) != "data" || stat.Version != 0 {
		t.Fatalf("their node has %q, %+v, %v", data, stat, err)
	}
}

func TestG9_TheServerRemovesTheParentsOfAClientThatHasGone(t *testing.T) {
	addr, root := setUp(t)
	c, observer := client(t, addr, root), dialRaw(t, addr)
	must(t, c.Do(t.Context(), "n", nothing))
	must(t, c.Close())
	until(t, "the parent is gone", func() bool { return len(observer.children(root)) == 0 })
}

func TestAFreeLockTakesOneRoundTripEachWay(t *testing.T) {
	addr, root := setUp(t)
	proxy := rig.NewProxy(t, addr)
	c := client(t, proxy.Addr, root, dibs.WithTTL(time.Minute))
	for _, name := range []func() string{rand.Text, func() string { return "used" }} {
		until(t, "a lock and unlock take two round trips", func() bool {
			before := proxy.RoundTrips()
			must(t, c.Do(t.Context(), name(), nothing))
			return proxy.RoundTrips()-before == 2
		})
	}
}

func TestG6_AGrantAfterAShortWaitTakesNoWriteAndCountsFromTheCreation(t *testing.T) {
	addr, root := setUp(t)
	b, observer := attach(t, zklock.New([]string{addr}, root)), dialRaw(t, addr)
	// handOff returns how often the waiter's node was rewritten.
	handOff := func(wait time.Duration) int32 {
		q := b.queue("xx", 1)
		joined := time.Now()
		defer b.release(q[1])
		time.Sleep(wait)
		b.release(q[0])
		waited := time.Since(joined)
		reply := b.ask(q[1], true)
		_, stat, err := observer.Get(root + "/n/" + observer.children(root + "/n")[0])
		must(t, err)
		if reply.Token != stat.Czxid || stat.Version == 0 && reply.TTL > q[1].TTL-waited {
			t.Fatalf("after %v the grant is %+v, and its node %+v", waited, reply, stat)
		}
		return stat.Version
	}
	until(t, "a grant takes no write", func() bool { return handOff(10*time.Millisecond) == 0 })
	if handOff(1100*time.Millisecond) == 0 {
		t.Fatal("a grant after a long wait rests on the creation")
	}
}

func TestALockThatWasMadeForUsNeedsNoRightToMakeOne(t *testing.T) {
	addr, root := setUp(t)
	admin := dialRaw(t, addr)
	admin.put(root+"/n", nil, 0)
	must(t, second(admin.SetACL(root, zk.WorldACL(zk.PermRead), -1)))
	c := client(t, addr, root)
	acquire(t, c, "n")
	wantErr(t, c.Do(t.Context(), "other", nothing), dibs.ErrUnavailable, "denies access")
}

func TestG9_ALostReplyToTheCreationOfANewLockCountsOnce(t *testing.T) {
	addr, root := setUp(t)
	proxy, observer := rig.NewProxy(t, addr), dialRaw(t, addr)
	observer.put(root, nil, 0)
	b, req := attach(t, zklock.New([]string{proxy.Addr}, root)), request("n", driver.Exclusive, 0)
	lost := proxy.LoseReply(req.ID)
	token := b.ask(req, true).Token
	receive(t, lost)
	nodes := observer.children(root + "/n")
	if _, stat, err := observer.Get(root + "/n/" + nodes[0]); len(nodes) != 1 || err != nil || stat.Czxid != token {
		t.Fatalf("token %d is for %q: %+v, %v", token, nodes, stat, err)
	}
}

func TestDataThatOthersPutOnALocksNodeIsKept(t *testing.T) {
	addr, root := setUp(t)
	c, other := client(t, addr, root), dialRaw(t, addr)
	acquire(t, c, "n", dibs.WithShared())
	_, err := other.Set(root+"/n", []byte("data"), -1)
	must(t, err)
	for range 2 {
		acquire(t, c, "n", dibs.WithShared())
	}
	if data, _, err := other.Get(root + "/n"); err != nil || string(data) != "data" || len(other.children(root+"/n")) != 3 {
		t.Fatalf("the node has %q and %q: %v", data, other.children(root+"/n"), err)
	}
}

func TestABusyReplyDescribesTheHolder(t *testing.T) {
	addr, root := setUp(t)
	b, other := attach(t, zklock.New([]string{addr}, root)), dialRaw(t, addr)
	wantHolder := func(name string, want driver.Entry) {
		t.Helper()
		for _, wait := range []bool{false, true} {
			req := request(name, driver.Exclusive, 0)
			req.Wait = wait
			if got := b.ask(req, false).Holder; got == nil || *got != want {
				t.Fatalf("the holder of %s is %+v, want %+v", name, got, want)
			}
		}
	}
	owner := driver.Owner{Host: "h", PID: 7, Label: "l"}
	for _, req := range []driver.Request{request("x", driver.Exclusive, 0), request("p", driver.Permit, 3)} {
		req.Owner = owner
		token := b.ask(req, true).Token
		wantHolder(req.Name, driver.Entry{ID: req.ID, Mode: req.Mode, Limit: req.Limit, Token: token, Owner: owner})
	}
	node := other.put(root+"/theirs/lock-", nil, zk.FlagEphemeralSequential)
	wantHolder("theirs", driver.Entry{Mode: driver.Exclusive, Foreign: true, ForeignID: strings.TrimPrefix(node, root+"/theirs/")})
}
