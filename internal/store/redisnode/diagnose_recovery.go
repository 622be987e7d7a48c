package redisnode

import (
	"context"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
	"github.com/dibs/dibs/internal/store/recovery"
)

// diagnose says what a client that took a lock now would meet, on the worst shard.
func (r *Recovery) diagnose(ctx context.Context) driver.Finding {
	slots := []Slot{r.node.Slot("")}
	if r.node.sharded && !r.node.oneSlot() {
		slots = append(slots, r.node.cluster.slotOfEachPrimary()...)
	}
	findings := make([]driver.Finding, len(slots))
	background.Each(len(slots), len(slots), func(i int) {
		s, homes, err := r.locate(ctx, slots[i])
		if err != nil {
			findings[i] = driver.CannotRead("the recovery mark", err)
			return
		}
		findings[i] = r.diagnoseShard(ctx, homes)
		if s.addr != "" && findings[i].Verdict != driver.OK {
			findings[i].Detail = s.addr + ": " + findings[i].Detail
		}
	})
	return slices.MaxFunc(findings, bySeverity).Named("recovery")
}

func (r *Recovery) diagnoseShard(ctx context.Context, homes []location) driver.Finding {
	k := r.keeper(Ordinary, r.newMemory(""), homes[0])
	k.inherits = false // that would write to the other shards, which have findings of their own
	finding := recovery.Diagnose(ctx, k, r.time)
	if k.last.now.IsZero() {
		return finding
	}
	last := k.last.lastEviction(evictions{})
	switch evicted := last.count > 0 && k.last.now.Sub(time.UnixMilli(last.millis)) < r.time; {
	case evicted && k.last.info.canEvict() && !r.evictionAllowed:
		return driver.Fail(evictingCause(k.last.info["maxmemory_policy"], r.time), evictingCure)
	case finding.Verdict != driver.OK:
	case k.last.blind():
		return driver.Warn("without INFO, and with no script that can tell one server from another, only a holder notices a restart or a failover, and nobody an eviction, so two clients can hold a lock", "allow INFO")
	case k.last.info.history() == "":
		return driver.Warn("without INFO an eviction goes unnoticed, and new locks wait even after a restart or a failover that lost nothing", "allow INFO")
	}
	return finding
}
