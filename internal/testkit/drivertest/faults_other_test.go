package drivertest

import (
	"context"
	"errors"
	"iter"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// editRecord changes what Record stores.
func editRecord(edit func(f *faulty, req *driver.Request, value *[]byte, keep *time.Duration)) func(*faulty) {
	return func(f *faulty) {
		f.record = func(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (bool, error) {
			edit(f, &req, &value, &keep)
			return f.Driver.Record(ctx, req, value, keep)
		}
	}
}

var recordFaults = []fault{
	{"Record does not ask who holds the lock", "Driver_OnlyAHolderRecords", "says true", editRecord(func(f *faulty, req *driver.Request, _ *[]byte, _ *time.Duration) {
		for _, holder := range f.look(req.Name).Holders {
			req.ID = holder.ID
		}
	})},
	{"Record cuts a long value short", "Driver_TheFirstRecordStands", "Recall gave", editRecord(func(_ *faulty, _ *driver.Request, value *[]byte, _ *time.Duration) {
		*value = (*value)[:min(len(*value), driver.MaxRecord-1)]
	})},
	{"a record never expires", "Once_RecordsExpireAndAreCleanedAway", "the record has expired", editRecord(func(_ *faulty, _ *driver.Request, _ *[]byte, keep *time.Duration) {
		*keep = 24 * time.Hour
	})},
	{"a record expires with its lock", "Once_ARecordOutlastsItsRunnersTTL", "Once gave", editRecord(func(_ *faulty, req *driver.Request, _ *[]byte, keep *time.Duration) {
		*keep = req.TTL
	})},
	{"a record is kept from the grant of its lock", "Once_KeepCountsFromTheEndOfTheRun", "ran again", editRecord(func(f *faulty, req *driver.Request, _ *[]byte, keep *time.Duration) {
		*keep -= f.look(req.Name).Holders[0].Age
	})},
	{"an expired record is never cleaned away", "Once_RecordsExpireAndAreCleanedAway", "entries are left", editRecord(func(f *faulty, req *driver.Request, _ *[]byte, _ *time.Duration) {
		f.residue.add(req.Name)
	})},
	{"Record overwrites a live record", "Driver_TheFirstRecordStands", "Recall gave", func(f *faulty) {
		editRecord(func(f *faulty, req *driver.Request, value *[]byte, _ *time.Duration) { f.notes.Store(req.Name, *value) })(f)
		f.recall = func(_ context.Context, name string) (driver.Record, error) {
			value, _ := f.notes.Load(name)
			return driver.Record{Value: value.([]byte)}, nil
		}
	}},
	{"Record disowns its record on a replay", "Driver_TheFirstRecordStands", "says false", editRecord(func(f *faulty, req *driver.Request, _ *[]byte, _ *time.Duration) {
		if record, _ := f.Driver.Recall(background, req.Name); record.Value != nil {
			req.ID = driver.NewID(f.ID())
		}
	})},
	{"a record takes its lock's name", "Driver_TheFirstRecordStands", "was not granted", func(f *faulty) {
		f.editReply(func(req driver.Request, reply *driver.Reply) {
			record, _ := f.Driver.Recall(background, req.Name)
			reply.Granted = reply.Granted && record.Value == nil
		})
	}},
	{"Recall reads a copy that lags", "Driver_TheFirstRecordStands", "Recall gave", func(f *faulty) {
		editRecord(func(f *faulty, _ *driver.Request, _ *[]byte, _ *time.Duration) {
			time.AfterFunc(time.Second, func() { f.seen.add("caught up") })
		})(f)
		f.recall = func(ctx context.Context, name string) (driver.Record, error) {
			if !f.seen.has("caught up") {
				return driver.Record{}, nil
			}
			return f.Driver.Recall(ctx, name)
		}
	}},
}

// listSeen has List go by the names that Acquire has seen, and yield those that match.
func listSeen(match func(status driver.Status, prefix string) bool) func(*faulty) {
	return func(f *faulty) {
		f.editAcquire(func(req *driver.Request) { f.seen.add(req.Name) })
		f.list = func(_ context.Context, prefix string) iter.Seq2[driver.Status, error] {
			return func(yield func(driver.Status, error) bool) {
				for _, name := range f.seen.list() {
					if status := f.look(name); match(status, prefix) && !yield(status, nil) {
						return
					}
				}
			}
		}
	}
}

var operatorFaults = []fault{
	{"Inspect shows expired claims", "Driver_AClaimThatIsNotRenewedExpiresForGood", "and the claims", func(f *faulty) {
		f.editReply(func(req driver.Request, _ *driver.Reply) { f.notes.Store(req.Name, f.look(req.Name)) })
		f.inspect = func(_ context.Context, name string) (driver.Status, error) {
			status, _ := f.notes.Load(name)
			return status.(driver.Status), nil
		}
	}},
	{"Inspect renews what it sees", "G2_ALiveReaderDoesNotKeepACrashedOneAlive", "has expired", func(f *faulty) {
		f.inspect = func(ctx context.Context, name string) (driver.Status, error) {
			for _, holder := range f.look(name).Holders {
				f.setTTL(name, holder.ID, 15*time.Second)
			}
			return f.Driver.Inspect(ctx, name)
		}
	}},
	{"Inspect does not know the owner", "Inspect_ShowsHoldersAndWaiters", "want {", func(f *faulty) {
		f.editAcquire(func(req *driver.Request) { req.Owner.Label = "" })
	}},
	{"List gives a name twice", "List_StreamsManyAndStopsEarly", "the prefix", func(f *faulty) {
		f.editList(func(status driver.Status) []driver.Status { return []driver.Status{status, status} })
	}},
	{"List takes its prefix for a pattern", "List_TakesItsPrefixLiterally", "the prefix", listSeen(func(status driver.Status, prefix string) bool {
		return len(status.Holders) > 0 && strings.HasPrefix(status.Name, strings.TrimSuffix(prefix, "*"))
	})},
	{"List gives names without a claim", "List_TakesItsPrefixLiterally", "without its holder", listSeen(func(status driver.Status, prefix string) bool {
		return strings.HasPrefix(status.Name, prefix)
	})},
	{"List gives the names of Once", "Once_KeysAreApartFromLocks", "the prefix", listSeen(func(status driver.Status, prefix string) bool {
		return len(status.Holders) > 0 && strings.HasPrefix(status.Name, prefix)
	})},
	{"List keeps its connection while it yields", "List_StreamsManyAndStopsEarly", "no connection", func(f *faulty) {
		listing := false
		f.list = func(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
			return func(yield func(driver.Status, error) bool) {
				listing = true
				defer func() { listing = false }()
				f.Driver.List(ctx, prefix)(yield)
			}
		}
		f.inspect = func(ctx context.Context, name string) (driver.Status, error) {
			if listing {
				return driver.Status{}, errors.New("no connection is free")
			}
			return f.Driver.Inspect(ctx, name)
		}
	}},
	{"List goes on after an error", "Driver_CallsAfterCloseFailAndDoNoHarm", "goes on after an error", func(f *faulty) {
		f.editList(func(status driver.Status) []driver.Status { return []driver.Status{status, status} })
	}},
	{"Break removes a waiter", "Break_TellsTheHolderAndAdmitsTheNext", "= true", func(f *faulty) {
		f.breakID = func(ctx context.Context, name, id string) (bool, error) {
			missing, err := f.Driver.Release(ctx, driver.Request{Name: name, ID: id})
			return !missing, err
		}
	}},
	{"Break removes whoever holds the name", "Break_TellsTheHolderAndAdmitsTheNext", "= true", func(f *faulty) {
		f.breakID = func(ctx context.Context, name, id string) (bool, error) {
			for _, holder := range f.look(name).Holders {
				id = holder.ID
			}
			return f.Driver.Break(ctx, name, id)
		}
	}},
	{"Break hands nothing on", "TheStoreFollowsTheGrantRule", ", after:", func(f *faulty) {
		f.breakID = func(_ context.Context, name, id string) (bool, error) { return f.setTTL(name, id, 0), nil }
	}},
	{"Ping stores something", "Driver_PingStoresNothing", "are listed", func(f *faulty) {
		f.ping = func(ctx context.Context) error {
			return errOf(f.Driver.Acquire(ctx, driver.Request{Name: "ping", ID: driver.NewID(f.ID()), Mode: driver.Exclusive, TTL: time.Second}))
		}
	}},
	{"Diagnose warns without a cure", "Diagnose_ExplainsItsFindings", "no cure", func(f *faulty) {
		f.diagnose = func(context.Context) []driver.Finding {
			return []driver.Finding{{Check: "mood", Verdict: driver.Warning, Detail: "there is no cure"}}
		}
	}},
	{"calls go on after Close", "Driver_CallsAfterCloseFailAndDoNoHarm", "succeeds after Close", func(f *faulty) {
		f.close = func() error { return nil }
	}},
	{"a goroutine goes on after Close", "Driver_CloseLeavesNoGoroutine", "a goroutine is left", func(f *faulty) {
		go func() { time.Sleep(rig.Timeout) }()
	}},
}
