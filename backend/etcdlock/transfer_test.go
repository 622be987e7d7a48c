package etcdlock_test

import (
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

// successor returns a transfer to the ID that repeats digit.
func successor(from driver.Request, digit string, ttl time.Duration) driver.Transfer {
	t := driver.Transfer{Request: from, From: from.ID}
	t.ID, t.TTL = strings.Repeat(digit, driver.IDLength), ttl
	return t
}

func transfer(t *testing.T, d driver.Driver, change driver.Transfer) driver.Reply {
	t.Helper()
	reply, err := d.Transfer(t.Context(), change)
	if !reply.Granted || err != nil {
		t.Fatalf("got %+v, %v", reply, err)
	}
	return reply
}

func wantHolder(t *testing.T, d driver.Driver, want driver.Request) {
	t.Helper()
	status, err := d.Inspect(t.Context(), want.Name)
	if err != nil || len(status.Holders) != 1 || status.Holders[0].ID != want.ID || status.Holders[0].Remaining < want.TTL-5*time.Minute {
		t.Fatalf("the status is %+v, %v, want %s for %v", status, err, want.ID, want.TTL)
	}
}

// Each request is sent while its ID holds the lock, and arrives after the transfer.
func TestG3_ALateRequestOfTheFormerIDChangesNothing(t *testing.T) {
	t.Parallel()
	server := etcdrig.Start(t)
	other, _ := openDriver(t, server.URL())
	requests := map[string]func(driver.Driver, driver.Request){
		"acquisition": func(d driver.Driver, req driver.Request) { _, _ = d.Acquire(t.Context(), req) },
		"renewal":     func(d driver.Driver, req driver.Request) { d.Renew(t.Context(), []driver.Request{req}) },
		"release":     func(d driver.Driver, req driver.Request) { _, _ = d.Release(t.Context(), req) },
		"break":       func(d driver.Driver, req driver.Request) { _, _ = d.Break(t.Context(), req.Name, req.ID) },
		"record": func(d driver.Driver, req driver.Request) {
			_, _ = d.Record(t.Context(), req, []byte("late"), time.Hour)
		},
		"transfer": func(d driver.Driver, req driver.Request) {
			_, _ = d.Transfer(t.Context(), successor(req, "7", time.Hour))
		},
	}
	// A resumed holder's ID may sort on either side of its successor's.
	for _, ids := range []struct{ resumed, ticket string }{{"", "0"}, {"0", "f"}, {"f", "0"}} {
		for kind, send := range requests {
			d, link := openUnreliable(t, server)
			former := hold(t, d, kind+ids.resumed+ids.ticket, time.Minute)
			if ids.resumed != "" {
				resumption := successor(former, ids.resumed, time.Minute)
				resumption.TakeOver = true
				transfer(t, d, resumption)
				former = resumption.Request
			}
			link.delaysPuts.Store(true)
			link.delaysDeletions.Store(true)
			former.TTL = time.Hour
			send(d, former)
			link.delaysPuts.Store(false)
			link.delaysDeletions.Store(false)

			ticket := successor(former, ids.ticket, month)
			transfer(t, other, ticket)
			must(t, receive(t, link.delayed)())
			if renewal := d.Renew(t.Context(), []driver.Request{former})[0]; renewal.Held || renewal.Err != nil {
				t.Errorf("after a late %s the former ID's renewal gives %+v", kind, renewal)
			}
			if record, err := other.Recall(t.Context(), former.Name); record.Value != nil || err != nil {
				t.Errorf("the record is %+v, %v", record, err)
			}
			wantHolder(t, other, ticket.Request)
		}
	}
}

func TestG3_TheDeletionOfAnOverdueKeySparesItsTicket(t *testing.T) {
	server, _ := setUp(t, "--election-timeout=4000") // so that its lease outlasts its TTL
	d, link := openUnreliable(t, server)
	other, _ := openDriver(t, server.URL())
	link.delaysDeletions.Store(true)
	former := hold(t, d, "n", time.Second)
	wantRenewed(t, d, former)
	ticket := successor(former, "0", month)
	transfer(t, other, ticket)
	must(t, receive(t, link.delayed)())
	wantHolder(t, other, ticket.Request)
}

func TestG1_ALateExtensionDoesNotUndoALongerOne(t *testing.T) {
	server, _ := setUp(t)
	d, link := openUnreliable(t, server)
	other, _ := openDriver(t, server.URL())
	ticket := successor(hold(t, d, "n", time.Minute), "0", time.Minute)
	transfer(t, d, ticket)
	ticket.From, ticket.TTL = ticket.ID, time.Hour
	link.delaysPuts.Store(true)
	if reply, err := d.Transfer(t.Context(), ticket); err == nil {
		t.Fatalf("the extension gives %+v", reply)
	}
	ticket.TTL = month
	transfer(t, other, ticket)
	must(t, receive(t, link.delayed)())
	wantHolder(t, other, ticket.Request)
}

func TestG9_AResumptionInDoubtIsUndoneWheneverItArrives(t *testing.T) {
	server, _ := setUp(t)
	d, link := openUnreliable(t, server)
	other, _ := openDriver(t, server.URL())
	for digit, arrivesFirst := range map[string]bool{"1": true, "2": false} {
		ticket := successor(hold(t, other, digit, time.Minute), "0", month)
		transfer(t, other, ticket)
		resumption := successor(ticket.Request, digit, time.Hour)
		resumption.TakeOver, resumption.InDoubt = true, true
		link.delaysPuts.Store(true)
		if reply, err := d.Transfer(t.Context(), resumption); err == nil {
			t.Fatalf("the resumption gives %+v", reply)
		}
		link.delaysPuts.Store(false)
		arrive := receive(t, link.delayed)
		if arrivesFirst {
			must(t, arrive())
		}
		if missing, err := d.Release(t.Context(), resumption.Request); missing == arrivesFirst || err != nil {
			t.Fatalf("the release gives %v, %v", missing, err)
		}
		must(t, arrive())
		if arrivesFirst {
			hold(t, other, digit, time.Minute)
		} else {
			wantHolder(t, other, ticket.Request)
		}
	}
}

func TestG7_AResumedHolderKeepsATokenAboveItsLeasesTurn(t *testing.T) {
	server, _ := setUp(t)
	d, _ := openDriver(t, server.URL())
	for name, turn := range map[string]int{"early": 5, "last": 63} {
		lease := hold(t, d, name, time.Minute)
		ticket := successor(lease, "0", month)
		ticket.Turn = turn
		detached := transfer(t, d, ticket)
		resumption := successor(ticket.Request, "1", time.Minute)
		resumption.TakeOver = true
		resumed := transfer(t, d, resumption)
		resumption.TTL = time.Hour // so that the renewal has to write
		wantRenewed(t, d, resumption.Request)
		wantHolder(t, d, resumption.Request)

		status, err := d.Inspect(t.Context(), name)
		must(t, err)
		want, shown := driver.ClientToken(detached.Token, turn)+1, status.Holders[0]
		if driver.ClientToken(resumed.Token, resumed.Turn) != want || driver.ClientToken(shown.Token, shown.Turn) != want {
			t.Errorf("the resumption gives %+v and shows %+v, want token %d", resumed, shown, want)
		}
	}
}
