package etcdlock_test

import (
	"regexp"
	"strconv"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
)

var ticketEnd = regexp.MustCompile(`"ends":(\d+)`)

// backdate makes the dates of a lock's tickets sooner and leaves their leases, as if that time had
// passed and an election had then started the leases again.
func backdate(t *testing.T, raw *clientv3.Client, name string, by time.Duration) {
	t.Helper()
	got, err := raw.Get(t.Context(), under+name+"/", clientv3.WithPrefix())
	must(t, err)
	for _, kv := range got.Kvs {
		if match := ticketEnd.FindSubmatch(kv.Value); match != nil {
			ends, err := strconv.ParseInt(string(match[1]), 10, 64)
			must(t, err)
			value := ticketEnd.ReplaceAllString(string(kv.Value), `"ends":`+strconv.FormatInt(ends-by.Milliseconds(), 10))
			must(t, errOf(raw.Put(t.Context(), string(kv.Key), value, clientv3.WithIgnoreLease())))
		}
	}
}

func wantRemaining(t *testing.T, locks *dibs.Client, name string, want time.Duration) {
	t.Helper()
	if got := holderOf(t, locks, name).Remaining; got.Round(5*time.Minute) != want {
		t.Errorf("%q has %v left, want %v", name, got, want)
	}
}

func TestG2_ATicketEndsByItsDateOnlyAfterAnElection(t *testing.T) {
	server, raw := setUp(t)
	locks, tickets := open(t, server.URL()), map[string]dibs.Ticket{}
	take := func(name string, mode dibs.Option, passed time.Duration) {
		tickets[name] = detach(t, acquire(t, locks, name, mode), time.Hour)
		backdate(t, raw, name, passed)
		wantBusy(t, locks, name)
	}
	const over = time.Hour + 5*time.Second
	for name, mode := range modes {
		take(name, mode, over)
	}
	take("awaited", dibs.WithExclusive(), over)
	take("resumed", dibs.WithExclusive(), over)
	began := time.Now()
	take("live", dibs.WithExclusive(), 55*time.Minute)
	d, _ := openDriver(t, server.URL())
	waiter := request("awaited")
	wantWaiting(t, d, waiter)
	server.Restart()

	locks = open(t, server.URL())
	if names := listed(t, locks); len(names) != len(tickets) { // so that they can be broken
		t.Errorf("%q are listed", names)
	}
	wantRemaining(t, locks, "resumed", 0)
	wantRemaining(t, locks, "awaited", 0)
	wantRemaining(t, locks, "live", 5*time.Minute)
	if left := holderOf(t, locks, "live").Remaining; left < 5*time.Minute-time.Since(began) {
		t.Errorf("the date is early: %v are left", left)
	}
	wantBusy(t, locks, "live")
	wantErr(t, errOf(locks.Resume(t.Context(), tickets["resumed"])), dibs.ErrLost)
	for name, mode := range modes {
		if name == "shared" {
			mode = dibs.WithExclusive()
		}
		acquire(t, locks, name, mode, dibs.WithWait(0))
		wantErr(t, locks.ExtendTicket(t.Context(), tickets[name], time.Hour), dibs.ErrLost)
	}
	rig.Eventually(t, "the waiter's heartbeat is answered", func() error {
		reply, err := d.Acquire(t.Context(), waiter)
		if err == nil && !reply.Granted {
			t.Errorf("it gives %+v", reply)
		}
		return err
	})
}

func TestG1_AnExtensionAfterAnElectionGoesByTheDate(t *testing.T) {
	server, raw := setUp(t)
	locks, tickets := open(t, server.URL()), map[string]dibs.Ticket{}
	for _, name := range []string{"longer", "shorter", "by a fast host"} {
		tickets[name] = detach(t, acquire(t, locks, name), 3*time.Hour)
		backdate(t, raw, name, 2*time.Hour)
	}
	server.Restart()
	locks = open(t, server.URL())
	must(t, locks.ExtendTicket(t.Context(), tickets["longer"], 2*time.Hour))
	must(t, locks.ExtendTicket(t.Context(), tickets["shorter"], time.Minute))
	must(t, open(t, withClockOff(t, server, -time.Hour)).ExtendTicket(t.Context(), tickets["by a fast host"], time.Minute))
	server.Restart()
	locks = open(t, server.URL())
	wantRemaining(t, locks, "longer", 2*time.Hour)
	wantRemaining(t, locks, "shorter", time.Hour)
	wantRemaining(t, locks, "by a fast host", 2*time.Hour)
}

func TestG1_OneWrongClockDoesNotCutATicketShort(t *testing.T) {
	server, raw := setUp(t)
	detach(t, acquire(t, open(t, withClockOff(t, server, time.Hour)), "by a slow host"), time.Hour)
	detach(t, acquire(t, open(t, server.URL()), "for a fast host"), time.Hour)
	detach(t, acquire(t, open(t, server.URL()), "on a fast server"), time.Hour)
	// The hosts' clocks cannot be moved, so the times that they would have seen are.
	backdate(t, raw, "by a slow host", 90*time.Minute)
	backdate(t, raw, "for a fast host", 90*time.Minute)
	server.Restart()
	wantBusy(t, open(t, server.URL()), "by a slow host")
	wantBusy(t, open(t, withClockOff(t, server, -time.Hour)), "for a fast host")
	wantBusy(t, open(t, withClockOff(t, server, 2*time.Hour)), "on a fast server")
}
