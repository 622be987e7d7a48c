package castest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/backend/caslock"
	"github.com/dibs/dibs/internal/store/casstore"
)

// probe is one check's view of a store.
type probe struct {
	ctx    context.Context
	store  caslock.Store
	prefix string
}

// write swaps, which has to succeed. After an error it looks whether the swap happened.
func (p probe) write(key, version string, value []byte) (next string, _ error) {
	for {
		next, swapped, failure := p.store.Swap(p.ctx, p.prefix+key, version, value)
		if failure == nil && !swapped {
			return "", fmt.Errorf("a swap of %q at its present version %q is refused", key, version)
		} else if failure == nil {
			return next, nil
		}
		if _, now, err := p.read(key); err != nil {
			return "", errors.Join(failure, err)
		} else if now != version {
			return now, nil
		}
	}
}

func (p probe) read(key string) ([]byte, string, error) {
	if p.ctx.Err() != nil {
		return nil, "", p.ctx.Err()
	}
	return p.store.Get(p.ctx, p.prefix+key)
}

func (p probe) want(key string, value []byte, version string) error {
	got, at, err := p.read(key)
	if err == nil && (!bytes.Equal(got, value) || at != version) {
		return fmt.Errorf("a read is stale or wrong: %q has %.20q at version %q, and should have %.20q at %q", key, got, at, value, version)
	}
	return err
}

// wantRefused checks that a swap at another version changes nothing.
func (p probe) wantRefused(key, wrong string, value []byte) error {
	before, version, err := p.read(key)
	if err != nil {
		return err
	}
	if _, swapped, err := p.store.Swap(p.ctx, p.prefix+key, wrong, value); swapped && err == nil && (value != nil || version != "") {
		return fmt.Errorf("a swap at version %q succeeds while the key is at %q", wrong, version)
	}
	return p.want(key, before, version)
}

func together(n int, work func(i int) error) error {
	errs := make([]error, n)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { errs[i] = work(i) })
	}
	all.Wait()
	return errors.Join(errs...)
}

func number(n int) []byte { return strconv.AppendInt(nil, int64(n), 10) }

var checks = map[string]func(probe) error{
	"ASwapNeedsThePresentVersionAndNoneComesTwice": func(p probe) error {
		var past []string
		version := ""
		for step, value := range [][]byte{{1}, {2}, {1}, nil, {1}, {2}, nil, {2}, {1}} {
			next, err := p.write("k", version, value)
			if value == nil {
				next = ""
			} else if err == nil && (next == "" || next == version || slices.Contains(past, next)) {
				return fmt.Errorf("write %d reuses a version: it gives %q, after %q", step+1, next, append(past, version))
			}
			past, version = append(past, version), next
			if err != nil {
				return err
			}
			if err := p.want("k", value, version); err != nil {
				return err
			}
			for _, old := range slices.DeleteFunc(slices.Clone(past[max(len(past)-3, 0):]), func(old string) bool { return old == version }) {
				if err := errors.Join(p.wantRefused("k", old, []byte{3}), p.wantRefused("k", old, nil)); err != nil {
					return err
				}
			}
		}
		return nil
	},

	"ASwapIsAtomic": func(p probe) error {
		for round := range 40 {
			key := strconv.Itoa(round / 2) // absent, and then present
			_, version, err := p.read(key)
			if err != nil {
				return err
			}
			var winners atomic.Int64
			_ = together(16, func(i int) error {
				if _, swapped, err := p.store.Swap(p.ctx, p.prefix+key, version, number(100*round+i)); swapped && err == nil {
					winners.Add(1)
				}
				return nil
			})
			if winners.Load() > 1 {
				return fmt.Errorf("the swap is not atomic: %d succeeded at version %q", winners.Load(), version)
			}
		}
		return nil
	},

	"AReadSeesEverySwapThatHasReturned": func(p probe) error {
		version := ""
		for n := range 60 {
			var err error
			if version, err = p.write("k", version, number(n)); err != nil {
				return err
			}
			if err := together(4, func(int) error { return p.want("k", number(n), version) }); err != nil {
				return err
			}
		}
		return nil
	},

	"TheLargestValueAndTheLongestKeyAreKept": func(p probe) error {
		key, value := strings.Repeat("k", 105-len(p.prefix)), bytes.Repeat([]byte{0, 0xff, '"', '\n'}, casstore.MaxValue/4)
		version, err := p.write(key, "", value)
		if err != nil {
			return err
		}
		return p.want(key, value, version)
	},

	"KeysListsThoseWithThePrefix": func(p probe) error {
		versions := map[string]string{}
		for _, key := range []string{"a-1", "a-2", "a-gone", "ab", "b"} {
			var err error
			if versions[key], err = p.write(key, "", []byte{1}); err != nil {
				return err
			}
		}
		if _, err := p.write("a-gone", versions["a-gone"], nil); err != nil {
			return err
		}
		for prefix, want := range map[string][]string{"a-": {"a-1", "a-2"}, "c": nil} {
			var got []string
			for key, err := range p.store.Keys(p.ctx, p.prefix+prefix) {
				if err != nil {
					return err
				}
				got = append(got, strings.TrimPrefix(key, p.prefix))
			}
			slices.Sort(got)
			if !slices.Equal(got, want) {
				return fmt.Errorf("the prefix %q lists %q, and should list %q", prefix, got, want)
			}
		}
		for range p.store.Keys(p.ctx, p.prefix) {
			break
		}
		return nil
	},

	"TheClockKeepsItsBounds": func(p probe) error {
		// Each reading bounds the offset of the store's clock from ours, give or take drift.
		began, low, high := time.Now(), time.Duration(-1<<62), time.Duration(1<<62)
		for range 25 {
			sent := time.Now()
			now, within, err := p.store.Now(p.ctx)
			if err != nil {
				return err
			}
			low, high = max(low, now.Sub(began)-within-time.Since(began)), min(high, now.Sub(began)+within-sent.Sub(began))
			if within < 0 || low-high > time.Since(began)/50+time.Millisecond {
				return fmt.Errorf("the clock is further off than the %v that it says: its readings disagree by another %v", within, low-high)
			}
			time.Sleep(60 * time.Millisecond)
		}
		return nil
	},

	"AnIncarnationKeepsItsName": func(p probe) error {
		store, ok := p.store.(caslock.Forgetful)
		if !ok {
			return nil
		}
		names := make([]string, 8)
		err := together(len(names), func(i int) (err error) {
			if _, err = p.write(strconv.Itoa(i), "", []byte{1}); err == nil {
				names[i], _, err = store.Incarnation(p.ctx)
			}
			return err
		})
		names = slices.Compact(names)
		if err == nil && (len(names) > 1 || names[0] == "") {
			return fmt.Errorf("one incarnation has the names %q", names)
		}
		return err
	},

	"AWatchTellsOfChangesAndEnds": func(p probe) error {
		watcher, ok := p.store.(caslock.Watcher)
		if !ok {
			return nil
		}
		ctx, cancel := context.WithCancel(p.ctx)
		defer cancel()
		var heard atomic.Bool
		ended := make(chan error, 1)
		go func() {
			ended <- watcher.Watch(ctx, p.prefix, func(key string) { heard.CompareAndSwap(false, key == p.prefix+"k") })
		}()
		for n, version := 0, ""; !heard.Load(); n++ {
			var err error
			if version, err = p.write("k", version, number(n)); err != nil {
				return fmt.Errorf("the watch has told of no change: %w", err)
			}
			select {
			case err := <-ended:
				return errors.Join(errors.New("the watch ended by itself"), err)
			case <-time.After(20 * time.Millisecond):
			}
		}
		cancel()
		select {
		case <-ended:
			return nil
		case <-p.ctx.Done():
			return errors.New("the watch outlasts its context")
		}
	},
}
