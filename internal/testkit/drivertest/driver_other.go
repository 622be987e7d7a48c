package drivertest

import (
	"bytes"
	"context"
	"reflect"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

func (p *probe) wantRecorded(req driver.Request, value []byte, want bool) {
	p.w.Helper()
	recorded, err := p.Record(p.w.ctx, req, value, time.Hour)
	p.w.must(err)
	if recorded != want {
		p.w.Fatalf("Record of %.20q says %v", value, recorded)
	}
}

func (p *probe) wantRecalled(name string, want []byte) {
	p.w.Helper()
	record, err := p.Recall(p.w.ctx, name)
	p.w.must(err)
	if value := record.Value; !bytes.Equal(value, want) || (value == nil) != (want == nil) {
		p.w.Fatalf("Recall gave %.20q, want %.20q", value, want)
	}
}

var recordChecks = checks{
	"Driver_OnlyAHolderRecords": func(w *world) {
		p, name := w.probe(), driver.OnceName("k")
		released := p.hold(p.claim(name))
		p.release(released)
		p.wantRecorded(released, []byte("released"), false)
		p.hold(p.claim(name))
		p.wantRecorded(p.queue(p.claim(name)), []byte("waiter"), false)
		p.wantRecalled(name, nil)
	},

	"Driver_TheFirstRecordStands": func(w *world) {
		p, next, name := w.probe(), w.probe(), driver.OnceName("k")
		first, value := p.hold(p.claim(name)), bytes.Repeat([]byte{1}, driver.MaxRecord)
		p.wantRecorded(first, value, true)
		p.wantRecorded(first, value, true)
		p.release(first)
		second := next.hold(next.claim(name))
		next.wantRecalled(name, value)
		next.wantRecorded(second, []byte("second"), false)
		next.wantRecalled(name, value)
	},
}

// everyCall returns a call of each method that can fail, about claims that hold
// their locks. Release and Break are for the second, so the calls may overlap.
func (p *probe) everyCall(holder, leaver driver.Request) map[string]func(context.Context) error {
	return map[string]func(context.Context) error{
		"Acquire": func(ctx context.Context) error { return errOf(p.Acquire(ctx, p.claim("other"))) },
		"Renew":   func(ctx context.Context) error { return p.Renew(ctx, []driver.Request{holder})[0].Err },
		"Release": func(ctx context.Context) error { return errOf(p.Release(ctx, leaver)) },
		"Record":  func(ctx context.Context) error { return errOf(p.Record(ctx, holder, []byte("v"), time.Hour)) },
		"Recall":  func(ctx context.Context) error { return errOf(p.Recall(ctx, holder.Name)) },
		"Forget":  func(ctx context.Context) error { return errOf(p.Forget(ctx, holder.Name)) },
		"Inspect": func(ctx context.Context) error { return errOf(p.Inspect(ctx, holder.Name)) },
		"Break":   func(ctx context.Context) error { return errOf(p.Break(ctx, leaver.Name, leaver.ID)) },
		"Ping":    p.Ping,
		"List": func(ctx context.Context) (failure error) {
			for _, err := range p.List(ctx, "") {
				if failure != nil {
					p.w.Errorf("List goes on after an error")
					break
				}
				failure = err
			}
			return failure
		},
	}
}

func errOf[T any](_ T, err error) error { return err }

var driverChecks = checks{
	"Driver_PingStoresNothing": func(w *world) {
		p := w.probe()
		w.must(p.Ping(w.ctx))
		p.release(p.hold(p.claim("n")))
		w.must(p.Ping(w.ctx))
		w.wantNow(p.nothingListed)
		w.wantNoResidue()
	},

	"Driver_CallsAfterCloseFailAndDoNoHarm": func(w *world) {
		p, witness := w.probe(), w.probe()
		holder := witness.hold(witness.claim(driver.OnceName("k")))
		p.release(p.hold(p.claim("warm-up")))
		w.must(p.close())
		for method, call := range p.everyCall(holder, holder) {
			if call(w.ctx) == nil {
				w.Errorf("%s succeeds after Close", method)
			}
		}
		witness.wantClaims(holder.Name, holder)
		witness.wantClaims("other")
		witness.wantRecalled(holder.Name, nil)
	},

	"Driver_CloseLeavesNoGoroutine": func(w *world) {
		rival, mark := w.probe(), driver.NewClientID()
		rival.hold(rival.claim("taken"))
		pprof.Do(w.ctx, pprof.Labels("driver", mark), func(context.Context) { // goroutines inherit it
			p := w.probe()
			p.renew(p.hold(p.claim("held")))
			p.queue(p.claim("taken"))
			w.must(p.close())
		})
		// A goroutine lingers briefly after its last statement, and each profile stops the world.
		for pause := time.Millisecond; ; pause *= 2 {
			stack := w.goroutineOfOurs(mark)
			if stack == "" {
				return
			}
			if pause > rig.Timeout/4 {
				w.Fatalf("a goroutine is left: %s", stack)
			}
			time.Sleep(pause)
		}
	},
}

// goroutineOfOurs returns the stack of one that has this profiler label and runs
// this module's code. Those of a harness's pool do not.
func (w *world) goroutineOfOurs(label string) string {
	var profile strings.Builder
	w.must(pprof.Lookup("goroutine").WriteTo(&profile, 1))
	for stack := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(stack, label) && strings.Contains(stack, reflect.TypeFor[dibs.Client]().PkgPath()) {
			return stack
		}
	}
	return ""
}
