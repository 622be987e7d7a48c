package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dibs/dibs"
)

const (
	stepTimeout = 10 * time.Second
	queuePoll   = 10 * time.Millisecond
	renewals    = 5
)

// selfTest is doctor's test of a real lock, which passes from one client to another.
type selfTest struct {
	addr          address
	name          string
	first, second *connection
	lease         *dibs.Lease // the lease of whichever client holds the lock
}

// runSelfTest returns a finding for each step, up to and including the first that fails.
func runSelfTest(ctx context.Context, addr address) (findings []finding, _ error) {
	t := &selfTest{addr: addr, name: "dibs-doctor:" + rand.Text()}
	defer t.cleanUp(ctx)
	connect := func(context.Context) (string, error) { return t.connect(ctx) } // the URL's timeout applies, not stepTimeout
	steps := []struct {
		check string
		run   func(context.Context) (detail string, _ error)
	}{{"connect", connect}, {"lock", t.lock}, {"renew", t.renew}, {"hand-off", t.handOff}, {"release", t.release}}

	for _, step := range steps {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		detail, err := step.run(ctx)
		cancel()
		if errors.Is(err, dibs.ErrInvalid) && t.first == nil {
			return nil, err
		}
		nameRefused := isOtherNamesOnly(err) && t.second != nil
		if isRecovery(err) || nameRefused {
			return append(findings, finding{Check: step.check, Verdict: verdictUnknown, Detail: errorText(err)}), nil
		}
		if err != nil {
			return append(findings, finding{Check: step.check, Verdict: verdictFailed, Detail: errorText(err)}), nil
		}
		findings = append(findings, finding{Check: step.check, Verdict: verdictOK, Detail: detail})
	}
	return findings, nil
}

func (t *selfTest) cleanUp(ctx context.Context) {
	if t.lease != nil {
		_ = t.lease.Release(ctx)
	}
	for _, client := range []*connection{t.first, t.second} {
		if client != nil {
			_ = client.Close()
		}
	}
}

func roundLatency(d time.Duration) time.Duration { return d.Round(10 * time.Microsecond) }

func (t *selfTest) connect(ctx context.Context) (_ string, err error) {
	label := dibs.WithLabel("dibs doctor")
	start := time.Now()
	if t.first, err = t.addr.open(ctx, openOptions{}, label); err != nil {
		return "", err
	}
	took := time.Since(start)
	t.second, err = t.addr.open(ctx, openOptions{}, label)
	return fmt.Sprintf("connected in %v", roundLatency(took)), err
}

func (t *selfTest) lock(ctx context.Context) (_ string, err error) {
	start := time.Now()
	if t.lease, err = t.first.Acquire(ctx, t.name, dibs.WithWait(time.Millisecond)); err != nil { // TryAcquire would wait out a recovery
		return "", err
	}
	took := time.Since(start)
	duplicate, err := t.second.TryAcquire(ctx, t.name)
	if err == nil {
		_ = duplicate.Release(ctx)
		return "", errors.New("a second client was given the lock while the first held it")
	}
	if !errors.Is(err, dibs.ErrBusy) {
		return "", err
	}
	return fmt.Sprintf("taken in %v, and a second client was refused", roundLatency(took)), nil
}

func (t *selfTest) renew(ctx context.Context) (string, error) {
	fastest := stepTimeout
	for range renewals {
		start := time.Now()
		if err := t.lease.Extend(ctx); err != nil {
			return "", err
		}
		fastest = min(fastest, time.Since(start))
	}
	return fmt.Sprintf("round trip %v, the best of %d", roundLatency(fastest), renewals), nil
}

func (t *selfTest) handOff(ctx context.Context) (string, error) {
	previous := t.lease
	var waitErr error
	waited, done := context.WithCancel(ctx)
	var waiter sync.WaitGroup
	waiter.Go(func() {
		defer done()
		t.lease, waitErr = t.second.Acquire(waited, t.name)
	})
	// A store without a queue shows no waiter, so this wait has to be bounded.
	for giveUp := time.Now().Add(time.Second); time.Now().Before(giveUp) && sleep(waited, queuePoll); {
		if status, _ := t.first.Inspect(ctx, t.name); len(status.Waiters) > 0 {
			break
		}
	}
	start := time.Now()
	err := previous.Release(ctx)
	if err != nil {
		done()
	}
	waiter.Wait()
	switch {
	case err != nil:
		return "", err
	case waitErr != nil:
		return "", waitErr
	case t.lease.Token() <= previous.Token():
		return "", fmt.Errorf("the token went from %d to %d, and has to rise", previous.Token(), t.lease.Token())
	}
	return fmt.Sprintf("a waiting client had the lock %v after its release, with a higher token", roundLatency(time.Since(start))), nil
}

func (t *selfTest) release(ctx context.Context) (string, error) {
	start := time.Now()
	if err := t.lease.Release(ctx); err != nil {
		return "", err
	}
	took := time.Since(start)
	status, err := t.first.Inspect(ctx, t.name)
	if err == nil && len(status.Holders) > 0 {
		err = errors.New("the lock is still held after its release")
	}
	return fmt.Sprintf("released in %v", roundLatency(took)), err
}
