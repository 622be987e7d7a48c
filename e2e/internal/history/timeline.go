//go:build unix

package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

const timelineReach = 10 * time.Second

// Timeline shows the faults around a violation, and all that happened to its name.
func (h *History) Timeline(v Violation) string {
	type line struct {
		at   Time
		text string
	}
	lines := []line{{v.At, "VIOLATION " + v.String()}}
	add := func(at Time, format string, args ...any) {
		if at != Never && at.Sub(v.At).Abs() <= timelineReach {
			lines = append(lines, line{at, fmt.Sprintf(format, args...)})
		}
	}
	for _, f := range h.Faults {
		add(f.Start, "FAULT %s begins", f.Kind)
		add(f.End, "FAULT %s is healed", f.Kind)
	}
	for _, hold := range h.Holds {
		if hold.Name != v.Name && hold.Name != driver.OnceName(v.Name) {
			continue
		}
		add(hold.Start, "acquired  %v", hold)
		add(hold.Released, "released  %v", hold)
		if hold.Until < hold.Released {
			add(hold.Until, "lapsed    %v", hold)
		}
	}
	for _, u := range h.Updates {
		if u.Counter == v.Name {
			add(u.Answered, "wrote     %d by %s, begun %v earlier", u.Value, u.Worker, u.Answered.Sub(u.Asked))
		}
	}
	for _, call := range h.Calls {
		if call.Key == v.Name {
			add(call.Asked, "asked     %v", call)
			add(call.Answered, "answered  %v", call)
		}
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.at, b.at) })
	var text strings.Builder
	for _, l := range lines {
		fmt.Fprintf(&text, "%+12.6fs  %s\n", l.at.Sub(v.At).Seconds(), l.text)
	}
	return text.String()
}

func (v Violation) String() string { return fmt.Sprintf("%s on %q: %s", v.Kind, v.Name, v.Detail) }

func (h *Hold) String() string {
	return fmt.Sprintf("(%s, %s, limit %d, token %d)", h.Worker, h.Mode, h.Limit, h.Token)
}

func (c *Call) String() string {
	verb := "recorded"
	if c.Replayed {
		verb = "was given"
	} else if c.Answered == Never {
		verb = "may have recorded"
	}
	return fmt.Sprintf("(%s %s %s)", c.Worker, verb, c.Value)
}
