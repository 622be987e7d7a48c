package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs"
)

// heldVariable lists the holders that enclose a command, outermost first. It needs neither the store nor the
// name: IDs are random, so a holder with a listed ID can only be the enclosing one.
const heldVariable = "DIBS_HELD"

// holder is one entry of heldVariable.
type holder struct {
	id, token string
	weight    int
	step      bool // id is a ticket's
}

// appendTo adds h to a value of heldVariable. The pid sets apart two commands that re-enter one holder.
func (h holder) appendTo(held string, pid int) string {
	return strings.TrimSpace(fmt.Sprintf("%s %s:%s:%d:%d:%t", held, h.id, h.token, pid, h.weight, h.step))
}

func parseHolder(entry string) holder {
	fields := append(strings.Split(entry, ":"), "", "", "", "") // an earlier release gives fewer
	weight, _ := strconv.Atoi(fields[3])
	return holder{id: fields[0], token: fields[1], weight: max(weight, 1), step: fields[4] == "true"}
}

// checkNotInStep refuses to end a ticket from inside one of its own steps, which would wait for that.
func checkNotInStep(t ticket) error {
	for entry := range strings.FieldsSeq(os.Getenv(heldVariable)) {
		for _, d := range t {
			if d.ID == parseHolder(entry).id {
				return fmt.Errorf("%w: an enclosing dibs run --keep works under this ticket for %q", dibs.ErrDeadlock, d.Name)
			}
		}
	}
	return nil
}

// checkNotEnclosed is for a call that does not re-enter. It refuses one that could only wait for an enclosing dibs.
func (f *acquireFlags) checkNotEnclosed(ctx context.Context, client *connection, names []string) error {
	var blocked []string
	for _, name := range names {
		outer, claim, err := enclosingHolder(ctx, client, name)
		switch {
		case err != nil:
			return err
		case outer.id != "" && (claim.Mode == dibs.Exclusive || claim.Mode != f.mode() || claim.Mode == dibs.Permit && outer.weight >= f.limit):
			blocked = append(blocked, strconv.Quote(name))
		case f.or != nil:
			return nil
		}
	}
	if blocked == nil {
		return nil
	}
	return fmt.Errorf("%w: an enclosing dibs run holds %s", dibs.ErrDeadlock, strings.Join(blocked, " and "))
}

// outerLease is the lease of an enclosing dibs, as the store shows it. It lets a
// nested command be ended even if it outlives that dibs or has left its group.
type outerLease struct {
	holder
	name  string
	claim dibs.Claim // as it was first seen
	job   *job
	ctx   context.Context
	end   context.CancelCauseFunc

	validUntil atomic.Pointer[time.Time]
}

// findOuter returns the enclosing holder of a lock, or nil if the store confirms none.
func (j *job) findOuter(ctx context.Context, name string) (*outerLease, error) {
	asked := time.Now()
	h, claim, err := enclosingHolder(ctx, j.client, name)
	if h.id == "" {
		return nil, err
	}
	outer := &outerLease{holder: h, name: name, claim: claim, job: j}
	outer.confirm(asked, claim)
	return outer, nil
}

// enclosingHolder returns the entry of heldVariable that holds name at the store, or else the zero holder.
func enclosingHolder(ctx context.Context, client *connection, name string) (holder, dibs.Claim, error) {
	enclosing := strings.Fields(os.Getenv(heldVariable))
	if len(enclosing) == 0 {
		return holder{}, dibs.Claim{}, nil
	}
	status, err := client.Inspect(ctx, name)
	for _, entry := range enclosing {
		h := parseHolder(entry)
		if claim, ok := findHolder(status, h.id); ok {
			return h, claim, nil
		}
	}
	return holder{}, dibs.Claim{}, err
}

func findHolder(status dibs.Status, id string) (dibs.Claim, bool) {
	for _, claim := range status.Holders {
		if claim.ID == id && !claim.Foreign {
			return claim, true
		}
	}
	return dibs.Claim{}, false
}

// confirm counts the lease from when the store was asked, less 2% for the clocks' rates.
func (o *outerLease) confirm(asked time.Time, claim dibs.Claim) {
	left := claim.Remaining
	if left == 0 { // the store cannot say
		left = time.Duration(o.job.ttl)
	}
	o.validUntil.Store(new(asked.Add(left - left/50)))
}

// follow polls the store for the lease until stop is called.
func (o *outerLease) follow() (stop func()) {
	const fastest, slowest = 10 * time.Millisecond, time.Second
	o.ctx, o.end = context.WithCancelCause(context.Background())
	go func() {
		for sleep(o.ctx, min(max(time.Until(o.ValidUntil())/16, fastest), slowest)) {
			_ = o.Extend(o.ctx)
		}
	}()
	return func() { o.end(nil) }
}

func (o *outerLease) Context() context.Context { return o.ctx }

func (o *outerLease) ValidUntil() time.Time { return *o.validUntil.Load() }

// Extend learns how far the enclosing dibs has renewed the lease.
func (o *outerLease) Extend(ctx context.Context) error {
	asked := time.Now()
	status, err := o.job.client.Inspect(ctx, o.name)
	if err != nil {
		return err
	}
	if claim, ok := findHolder(status, o.id); ok {
		o.confirm(asked, claim)
	} else {
		o.end(fmt.Errorf("%w: the enclosing dibs run no longer holds %q", dibs.ErrLost, cmp.Or(o.job.key, o.name)))
	}
	return context.Cause(o.ctx)
}
