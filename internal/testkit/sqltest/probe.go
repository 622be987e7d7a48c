package sqltest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// Probe is a driver without a client, so nothing happens that a test did not ask for.
type Probe struct {
	driver.Driver
	t *testing.T
	signals
}

// Signal is a driver's word that a claim was handed its lock.
type Signal struct {
	ID      string
	Granted bool // as opposed to woken
}

type signals struct {
	driver.NopListener
	heard chan Signal
}

func (s signals) Granted(h driver.HandOff) { s.hear(Signal{h.ID, true}) }
func (s signals) Wake(id string)           { s.hear(Signal{id, false}) }

func (s signals) hear(signal Signal) {
	select {
	case s.heard <- signal:
	default:
	}
}

func newProbe(t *testing.T, attach func(driver.Listener) (driver.Driver, error)) *Probe {
	t.Helper()
	p := &Probe{t: t, signals: signals{driver.NopListener(driver.NewClientID()), make(chan Signal, 1000)}}
	var err error
	p.Driver, err = attach(p.signals)
	Must(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

// Attach returns a probe on a backend.
func Attach(t *testing.T, backend dibs.Backend) *Probe {
	t.Helper()
	return newProbe(t, func(l driver.Listener) (driver.Driver, error) { return driver.Attach(backend, l) })
}

// OpenProbe returns a probe on the store at url.
func OpenProbe(t *testing.T, url string) *Probe {
	t.Helper()
	return newProbe(t, func(l driver.Listener) (driver.Driver, error) {
		return driver.Open(t.Context(), url, l, driver.OpenOptions{})
	})
}

// Request returns a new claim that is willing to wait.
func (p *Probe) Request(name string, mode driver.Mode) driver.Request {
	return driver.Request{Name: name, ID: driver.NewID(p.ID()), Mode: mode, TTL: time.Hour, Wait: true, Renewed: true}
}

// Claim makes a new claim, and checks whether it is granted at once.
func (p *Probe) Claim(name string, mode driver.Mode, granted bool) driver.Request {
	p.t.Helper()
	req := p.Request(name, mode)
	p.Ask(req, granted)
	return req
}

// Ask calls Acquire, and checks whether the claim is granted.
func (p *Probe) Ask(req driver.Request, granted bool) {
	p.t.Helper()
	reply, err := p.Acquire(p.t.Context(), req)
	Must(p.t, err)
	if reply.Granted != granted {
		p.t.Fatalf("a %s claim on %q got granted=%v", req.Mode, req.Name, reply.Granted)
	}
}

// Drop releases a claim that has to be there.
func (p *Probe) Drop(req driver.Request) {
	p.t.Helper()
	if missing, err := p.Release(p.t.Context(), req); missing || err != nil {
		p.t.Fatalf("the release gave missing=%v, %v", missing, err)
	}
}

// Await returns the next signal for a claim.
func (p *Probe) Await(req driver.Request) Signal {
	p.t.Helper()
	for timeout := time.After(rig.Timeout); ; {
		select {
		case signal := <-p.heard:
			if signal.ID == req.ID {
				return signal
			}
		case <-timeout:
			p.t.Fatalf("no signal came for %q", req.Name)
		}
	}
}

// WantNoSignal checks that no signal comes for this long.
func (p *Probe) WantNoSignal(d time.Duration) {
	p.t.Helper()
	select {
	case signal := <-p.heard:
		p.t.Fatalf("got the signal %+v", signal)
	case <-time.After(d):
	}
}

// WantFinding checks one line of the diagnosis.
func (p *Probe) WantFinding(check string, verdict driver.Verdict, text string) {
	p.t.Helper()
	Must(p.t, p.find(check, verdict, text))
}

// AwaitFinding is WantFinding for a server that is still changing.
func (p *Probe) AwaitFinding(check string, verdict driver.Verdict, text string) {
	p.t.Helper()
	rig.Eventually(p.t, "the diagnosis changes", func() error { return p.find(check, verdict, text) })
}

func (p *Probe) find(check string, verdict driver.Verdict, text string) error {
	findings := p.Diagnose(p.t.Context())
	needsCure := verdict == driver.Warning || verdict == driver.Failed
	for _, f := range findings {
		if f.Check == check && f.Verdict == verdict && strings.Contains(f.Detail, text) && needsCure == (f.Cure != "") {
			return nil
		}
	}
	return fmt.Errorf("want %s to be %s with %q, got %+v", check, verdict, text, findings)
}
