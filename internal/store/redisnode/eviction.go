package redisnode

import (
	"context"
	"fmt"
	"time"
)

// evictions says that a server's count of evicted keys stood at a number by some time. A
// server does not say when it last evicted, so clients share this in a note beside the mark.
type evictions struct {
	count, millis int64
	run           string
}

const noteFormat = "dibs1 %d %d %s"

func parseNote(text string) (e evictions) {
	_, _ = fmt.Sscanf(text, noteFormat, &e.count, &e.millis, &e.run)
	return e
}

func (e evictions) String() string { return fmt.Sprintf(noteFormat, e.count, e.millis, e.run) }

// lastEviction returns the best that is known, given the note and what a client remembers.
func (r reading) lastEviction(remembered evictions) evictions {
	noted := parseNote(r.note)
	last := evictions{r.info.number("evicted_keys"), r.now.UnixMilli(), r.info["run_id"]}
	if last.count == 0 { // INFO is denied, or the count was reset, or another primary evicted
		if noted.millis > remembered.millis {
			return noted
		}
		return remembered
	}
	for _, known := range []evictions{noted, remembered} {
		if known.count == last.count && known.run == last.run {
			last.millis = min(last.millis, known.millis)
		}
	}
	return last
}

// checkEvictions returns until when, by its own clock, the server is to grant nothing
// for having evicted keys. If it has evicted more, the client restores its holders.
func (k *markKeeper) checkEvictions(ctx context.Context) time.Time {
	if k.evictionAllowed {
		return time.Time{}
	}
	k.memory.mu.Lock()
	before := k.memory.evictions
	last := k.last.lastEviction(before)
	k.memory.evictions = last
	k.memory.mu.Unlock()
	if last.count == 0 {
		return time.Time{}
	}
	if last != parseNote(k.last.note) {
		_, _ = k.swap(ctx, k.noteKey(), k.last.note, last.String()) // if this fails, other clients only wait longer
	}
	until := time.UnixMilli(last.millis).Add(k.time)
	if last.count != before.count && until.After(k.last.now) {
		k.listener.Recovering(until.Sub(k.last.now))
	}
	return until
}

const evictingCure = "give it more memory, set maxmemory-policy noeviction, or accept the risk with ?eviction=allow in the URL (WithEvictionAllowed)"

func evictingCause(policy string, recovery time.Duration) string {
	return fmt.Sprintf("redis is evicting keys under %s, so a held lock may be gone, and none is granted until it has evicted nothing for %v", policy, recovery)
}

// evictingError is the refusal of a server that may evict a lock at any moment.
func evictingError(policy string, recovery time.Duration) error {
	return fmt.Errorf("%s: %s", evictingCause(policy, recovery), evictingCure)
}
