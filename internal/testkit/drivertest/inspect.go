package drivertest

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/peek"
)

func (w *world) wantListed(c *client, prefix string, names ...string) {
	w.Helper()
	var listed []string
	for status, err := range c.List(w.ctx, prefix) {
		w.must(err)
		if len(status.Holders) == 0 {
			w.Fatalf("%q is listed without its holder", status.Name)
		}
		listed = append(listed, status.Name)
	}
	slices.Sort(listed)
	if !slices.Equal(listed, slices.Sorted(slices.Values(names))) {
		w.Fatalf("the prefix %q lists %.30q, want %.30q", prefix, listed, names)
	}
}

func (w *world) wantBroken(c *client, name, id string, want bool) {
	w.Helper()
	broken, err := c.Break(w.ctx, name, id)
	w.must(err)
	if broken != want {
		w.Fatalf("Break(%q, %q) = %v", name, id, broken)
	}
}

var inspectChecks = checks{
	"Inspect_ShowsHoldersAndWaiters": func(w *world) {
		c := w.client()
		if status := w.inspect(c, "n"); status.Name != "n" || len(status.Holders)+len(status.Waiters) > 0 {
			w.Fatalf("a free lock shows as %+v", status)
		}
		host, _ := os.Hostname()
		label := `it's "全部" \ %s ` + strings.Repeat("x", 200)
		for mode, opt := range w.modes() {
			lease := w.acquire(c, string(mode), opt, dibs.WithLabel(label))
			time.Sleep(5 * time.Millisecond)
			holders := w.inspect(c, string(mode)).Holders
			if len(holders) != 1 {
				w.Fatalf("the holders are %+v", holders)
			}
			got := holders[0]
			want := dibs.Claim{
				ID: peek.ID(lease), Mode: mode, Token: lease.Token(),
				Host: host, PID: os.Getpid(), Label: label, Age: got.Age, Remaining: got.Remaining,
			}
			if mode == dibs.Permit {
				want.Limit = 2
			}
			if got != want || got.Age < 0 || got.Age > time.Minute || !w.SessionTTL && (got.Age == 0 || got.Remaining <= 0 || got.Remaining > 15*time.Second+w.timeResolution()) {
				w.Fatalf("got %+v, want %+v", got, want)
			}
		}
		if w.Unordered {
			return
		}
		var labels []string
		for i, waiter := range w.clients(3) {
			w.enqueue(w.ctx, waiter, "exclusive", dibs.WithLabel(strconv.Itoa(i)))
		}
		for _, waiter := range w.inspect(c, "exclusive").Waiters {
			labels = append(labels, waiter.Label)
		}
		if !slices.Equal(labels, []string{"0", "1", "2"}) {
			w.Fatalf("the waiters are %q", labels)
		}
	},

	"List_TakesItsPrefixLiterally": func(w *world) {
		c := w.client()
		names := []string{"a%1", "a_1", "a*1", "a?1", "a[b]1", `a\1`, "ab1", "Ab1", "a/1", "a{1", "á1"}
		for _, name := range names {
			w.acquire(c, name)
		}
		w.must(c.Do(w.ctx, "a-released", nothing))
		for _, name := range names {
			w.wantListed(c, strings.TrimSuffix(name, "1"), name)
		}
		w.wantListed(c, "a-")
	},

	"List_StreamsManyAndStopsEarly": func(w *world) {
		c := w.client(dibs.WithTTL(time.Minute))
		names := make([]string, 300)
		w.together(30, func(worker int) (err error) {
			for i := worker; i < len(names) && err == nil; i += 30 {
				names[i] = "n" + strconv.Itoa(i)
				_, err = c.take(w.ctx, names[i])
			}
			return err
		})
		w.wantListed(c, "n", names...)
		for status, err := range c.List(w.ctx, "") {
			w.must(err)
			w.inspect(c, status.Name) // the loop's body may use the client
			break
		}
		leases := c.leases
		w.together(len(leases), func(i int) error { return leases[i].Release(w.ctx) })
	},

	"Break_TellsTheHolderAndAdmitsTheNext": func(w *world) {
		operator := w.client()
		victim := w.acquire(w.client(), "n", w.short())
		pending := w.enqueue(w.ctx, w.client(), "n")
		status := w.inspect(operator, "n")
		for _, waiter := range status.Waiters {
			w.wantBroken(operator, "n", waiter.ID, false)
		}
		w.wantBroken(operator, "other", status.Holders[0].ID, false)
		w.wantBroken(operator, "n", status.Holders[0].ID, true)
		successor := w.granted(pending)
		w.wantLost(victim)
		w.wantBroken(operator, "n", status.Holders[0].ID, false)
		w.wantErr(victim.Release(w.ctx), dibs.ErrLost)
		w.wantValid(successor)
	},

	"Break_IsReportedByARelease": func(w *world) {
		c := w.client()
		for mode, opt := range w.modes() {
			lease := w.acquire(c, string(mode), opt)
			w.wantBroken(w.client(), string(mode), peek.ID(lease), true)
			w.wantErr(lease.Release(w.ctx), dibs.ErrLost)
		}
	},

	"Diagnose_ExplainsItsFindings": func(w *world) {
		c := w.client()
		w.must(c.Do(w.ctx, "n", nothing))
		findings := c.tap.Diagnose(w.ctx)
		if len(findings) == 0 {
			w.Fatal("there are no findings")
		}
		for _, f := range findings {
			if f.Check == "" || f.Detail == "" || f.Verdict == driver.Failed || f.Verdict == driver.Warning && f.Cure == "" {
				w.Errorf("%+v", f)
			}
		}
	},
}
