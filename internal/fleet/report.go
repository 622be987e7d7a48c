package fleet

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet/balance"
)

const (
	pageLayout = "member1 %s %d %s %d/%d %s"
	pageBytes  = 132 // which leave room in a label for the other fields
	stateBits  = 2
)

// report is what a member tells its group. It is in the labels of the member's shared claims
// on the roster, a helper lock. So one Inspect shows who is alive, and who has what.
type report struct {
	member string
	serial int    // rises with each report of the member
	list   string // the digest of its shards
	runs   []byte // its state for each of those
}

// encodeRuns returns a varint for each run of equal states, with the length above the state.
// It leaves out a last run that is Idle.
func encodeRuns(states []balance.State) (runs []byte) {
	for len(states) > 0 {
		n := slices.IndexFunc(states, func(s balance.State) bool { return s != states[0] })
		if n < 0 && states[0] == balance.Idle {
			break
		} else if n < 0 {
			n = len(states)
		}
		runs, states = binary.AppendUvarint(runs, uint64(n)<<stateBits|uint64(states[0])), states[n:]
	}
	return runs
}

// states returns the member's state for each of the n shards of its list.
func (r report) states(n int) []balance.State {
	states := slices.Repeat([]balance.State{balance.Idle}, n)
	for runs, rest := r.runs, states; ; {
		run, size := binary.Uvarint(runs)
		if size <= 0 {
			return states
		}
		length := min(run>>stateBits, uint64(len(rest)))
		for i := range length {
			rest[i] = max(balance.State(run%(1<<stateBits)), balance.Idle)
		}
		runs, rest = runs[size:], rest[length:]
	}
}

// labels returns the report in as many pages as it needs.
func (r report) labels() []string {
	labels := make([]string, max((len(r.runs)+pageBytes-1)/pageBytes, 1))
	for i := range labels {
		part := r.runs[i*pageBytes : min((i+1)*pageBytes, len(r.runs))]
		labels[i] = fmt.Sprintf(pageLayout, r.member, r.serial, r.list, i+1, len(labels), "="+base64.RawStdEncoding.EncodeToString(part))
	}
	return labels
}

type page struct {
	report
	number, of int
}

func parsePage(label string) (p page, ok bool) {
	var text string
	if _, err := fmt.Sscanf(label, pageLayout, &p.member, &p.serial, &p.list, &p.number, &p.of, &text); err != nil {
		return p, false
	}
	runs, err := base64.RawStdEncoding.DecodeString(strings.TrimPrefix(text, "="))
	p.runs = runs
	return p, err == nil
}

// reportsIn returns each member's last report of which the roster has every page, sorted by member.
func reportsIn(roster driver.Status) (reports []report) {
	var pages []page
	for _, holder := range roster.Holders {
		if p, ok := parsePage(holder.Owner.Label); ok {
			pages = append(pages, p)
		}
	}
	slices.SortFunc(pages, func(a, b page) int {
		return cmp.Or(cmp.Compare(a.member, b.member), cmp.Compare(b.serial, a.serial), cmp.Compare(a.number, b.number))
	})
	var whole page
	for _, p := range pages {
		switch {
		case p.number == 1:
			whole = p
		case p.member == whole.member && p.serial == whole.serial && p.number == whole.number+1:
			whole.number, whole.runs = p.number, append(whole.runs, p.runs...)
		default:
			continue
		}
		if whole.number == whole.of && (len(reports) == 0 || reports[len(reports)-1].member != whole.member) {
			reports = append(reports, whole.report)
		}
	}
	return reports
}
