package sqlstore

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// waiting is the client's claims that stand in a queue.
type waiting struct {
	changed   chan struct{} // a poll is due
	joined    atomic.Bool   // a claim has joined a queue since the last poll
	listening atomic.Bool   // hand-offs are signalled

	mu        sync.Mutex
	claims    map[string]place // by ID
	followers int              // also of claims that have gone, until their time is up
}

type place struct {
	driver.Request           // as last stored
	until          time.Time // without another heartbeat
	askAt          time.Time // when the next heartbeat is expected
	woken          bool      // it seems to have been handed the lock

	ahead     int64
	blocker   string // as BlockerColumn last gave it
	spent     string // a blocker whose signal lock was free before its time, and is not followed again
	following bool
}

// add notes the answer to an Acquire. It reports whether the claim is new, and whether it is the only one.
func (w *waiting) add(r *request) (joined, first bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p, known := w.claims[r.ID]
	joined, first = !known || p.woken, len(w.claims) == 0
	if joined {
		p.ahead, p.blocker = int64(r.queueLength-1), r.blocker
	}
	p.Request, p.woken, p.spent = r.Request, false, ""
	p.until, p.askAt = time.Now().Add(r.PlaceTTL()), r.arrived.Add(min(r.PlaceTTL()/3, time.Second))
	if retryIn := cmp.Or(r.reply.Recovery, r.reply.RetryIn); retryIn > 0 && retryIn < time.Until(p.askAt) {
		p.askAt = time.Now().Add(retryIn)
	}
	w.claims[r.ID] = p
	return joined, first
}

// update changes a claim, if it still waits.
func (w *waiting) update(id string, change func(*place)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p, known := w.claims[id]; known {
		change(&p)
		w.claims[id] = p
	}
}

// setListening also has a poll find the hand-offs that were not signalled.
func (w *waiting) setListening(listening bool) {
	w.listening.Store(listening)
	w.joined.Store(true)
	background.Notify(w.changed)
}

func (w *waiting) get(id string) (p place, waits bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p, waits = w.claims[id]
	return p, waits
}

// markWoken marks a claim as woken, and reports whether that is news.
func (w *waiting) markWoken(id string) (news bool) {
	w.update(id, func(p *place) { news, p.woken = !p.woken, true })
	return news
}

// beginFollowing reports whether the claim can block on a signal lock, and was not doing so.
func (w *waiting) beginFollowing(id string) (following place, begun bool) {
	w.update(id, func(p *place) {
		begun = !p.following && p.blocker != "" && p.blocker != p.spent && len(w.claims) <= maxFollowing && w.followers < maxFollowing && time.Now().Before(p.askAt)
		if begun {
			p.following = true
			w.followers++
		}
		following = *p
	})
	return following, begun
}

// endFollowing leaves the claim to the poller.
func (w *waiting) endFollowing(id string, early bool) {
	w.mu.Lock()
	w.followers--
	w.mu.Unlock()
	w.update(id, func(p *place) {
		if p.following = false; early {
			p.spent = p.blocker
		}
		background.Notify(w.changed)
	})
}

func (w *waiting) remove(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.claims, id)
}

// toPoll returns the IDs of the claims that are thought to be in their queues, and that follow no blocker.
func (w *waiting) toPoll() map[string]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	ids, now := map[string]bool{}, time.Now()
	for id, p := range w.claims {
		if p.until.Before(now) {
			delete(w.claims, id)
		} else if !p.woken && !p.following {
			ids[id] = true
		}
	}
	return ids
}
