package drivertest

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// editTransfer changes each transfer on its way to the store.
func editTransfer(edit func(*faulty, *driver.Transfer)) func(*faulty) {
	return func(f *faulty) {
		transfer := f.transfer
		f.transfer = func(ctx context.Context, t driver.Transfer) (driver.Reply, error) {
			edit(f, &t)
			return transfer(ctx, t)
		}
	}
}

const swapCheck = "Driver_ATransferSwapsTheHolderAheadOfTheQueue"

var jobFaults = []fault{
	{"Transfer caps the TTL at a day", swapCheck, "did not get its TTL", editTransfer(func(_ *faulty, t *driver.Transfer) {
		t.TTL = min(t.TTL, 24*time.Hour)
	})},
	{"each Transfer is a new grant", swapCheck, "the detached holder is", editTransfer(func(_ *faulty, t *driver.Transfer) { t.TakeOver = true })},
	{"no Transfer is a new grant", swapCheck, "the new holder has", editTransfer(func(_ *faulty, t *driver.Transfer) { t.TakeOver = false })},
	{"Transfer takes from whoever holds", "Driver_ATransferCountsOnce", "says true", editTransfer(func(f *faulty, t *driver.Transfer) {
		for _, holder := range f.look(t.Name).Holders {
			t.From = holder.ID
		}
	})},
	{"a replayed Transfer cuts the time short", "Driver_ATransferCountsOnce", "the replay changed", editTransfer(func(f *faulty, t *driver.Transfer) {
		f.setTTL(t.Name, t.ID, t.TTL)
	})},
	{"Transfer overlooks tombstones", "Driver_G9_ATransferStopsAtATombstone", "says true", editTransfer(func(f *faulty, t *driver.Transfer) {
		t.ID = driver.NewID(f.ID())
	})},
	{"Record never replaces", "Driver_ARecordGivesWayToOneThatReplacesIt", "says false", editRecord(func(_ *faulty, req *driver.Request, _ *[]byte, _ *time.Duration) {
		req.Replaces = false
	})},
	{"Record goes back", "Driver_ARecordGivesWayToOneThatReplacesIt", "says true", editRecord(func(f *faulty, req *driver.Request, value *[]byte, _ *time.Duration) {
		if len(*value) > 1 {
			_, _ = f.Driver.Forget(context.Background(), req.Name)
		}
	})},
	{"Recall does not say how long", "Recall_SaysWhatIsKeptAndForHowLong", "Recall gave", func(f *faulty) {
		f.recall = func(ctx context.Context, name string) (driver.Record, error) {
			record, err := f.Driver.Recall(ctx, name)
			return driver.Record{Value: record.Value}, err
		}
	}},
	{"Forget only says that it did", "Forget_LetsAKeyRunAgainAndSparesARunInProgress", "was replayed", func(f *faulty) {
		f.forget = func(context.Context, string) (bool, error) { return true, nil }
	}},
	{"Forget breaks the lock", "Forget_LetsAKeyRunAgainAndSparesARunInProgress", "lock was lost", func(f *faulty) {
		f.forget = func(ctx context.Context, name string) (bool, error) {
			for _, holder := range f.look(name).Holders {
				_, _ = f.Driver.Break(ctx, name, holder.ID)
			}
			return f.Driver.Forget(ctx, name)
		}
	}},
}
