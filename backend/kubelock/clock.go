package kubelock

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"
)

const (
	// serverSkew is how far an API server's clock may be from the middle of all of them.
	serverSkew = 250 * time.Millisecond

	// dateLife is how long a date is extrapolated, which spares a renewal a request for it.
	dateLife = 25 * time.Second

	// driftShare is the inverse of how far the rates of two clocks may differ.
	driftShare = 50

	// tokenLead is more than a reading of the clock can be ahead of its date.
	tokenLead = 5 * time.Second

	// maxRevision tells etcd's count of writes from a resourceVersion that is a time.
	maxRevision = 1 << 40
)

// date is the header of a reply, which the server wrote between these two times.
type date struct{ second, sent, received time.Time }

// isUsable also asks the wall clock, as the monotonic one stops while the machine is suspended.
func (d *date) isUsable() bool {
	return d != nil && time.Since(d.sent) < dateLife && time.Since(d.sent.Round(0))-time.Since(d.sent) < serverSkew
}

func (a *api) noteDate(sent time.Time, header http.Header) {
	second, err := http.ParseTime(header.Get("Date"))
	for last := a.date.Load(); err == nil && (last == nil || last.sent.Before(sent)); last = a.date.Load() {
		a.date.CompareAndSwap(last, &date{second, sent, time.Now()})
	}
}

// Now implements casstore.Values.
func (l leases) Now(ctx context.Context) (time.Time, time.Duration, error) {
	d := l.date.Load()
	if !d.isUsable() {
		if _, _, err := l.Get(ctx, floorKey); err != nil {
			return time.Time{}, 0, err
		}
		d = l.date.Load()
		if d == nil {
			return time.Time{}, 0, errors.New("the API server's replies have no Date header, by which locks expire")
		}
	}
	least, most := time.Since(d.received), time.Since(d.sent)
	least, most = least-least/driftShare, time.Second+most+most/driftShare
	return d.second.Add((least + most) / 2), (most-least)/2 + serverSkew, nil
}

// firstToken starts a new Lease's tokens above those of one that was deleted by hand, even
// within the same second. The date never falls, and the revision has grown with each grant.
func (a *api) firstToken(version string) int64 {
	_, at := parseVersion(version)
	revision, err := strconv.ParseInt(at.ResourceVersion, 10, 64)
	d := a.date.Load()
	if err != nil || revision > maxRevision || d == nil {
		return 0
	}
	return d.second.Add(tokenLead).UnixMicro() + revision
}
