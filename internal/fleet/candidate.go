package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dibs/dibs/internal/driver"
)

const candidateLayout = "priority1 %d %d %s %d"

// Candidate is a caller that waits with a priority. It is known by the label of its shared
// claim on the lobby, a helper lock.
type Candidate struct {
	driver.Entry // with the user's label, as far as that fits
	Priority     int

	arrival int64  // above that of every candidate that was there before it
	id      string // of the caller
	entries int    // how often it has entered the lobby
}

// Lobby returns the name of the lobby of a lock, or of a pool.
func Lobby(names ...string) string { return driver.HelperName("lobby", names...) }

// turn is the name of the exclusive lock that the candidate holds while it waits. The next
// candidate waits for that, and so is woken by the store.
func (c Candidate) turn() string { return driver.HelperName("turn", c.id, fmt.Sprint(c.entries)) }

func (c Candidate) label(users string) string {
	label := fmt.Sprintf(candidateLayout+" %s", c.Priority, c.arrival, c.id, c.entries, users)
	return strings.ToValidUTF8(label[:min(len(label), driver.MaxLabel)], "")
}

// compare puts first the candidate that is to be served first.
func (c Candidate) compare(other Candidate) int {
	return cmp.Or(cmp.Compare(other.Priority, c.Priority), cmp.Compare(c.arrival, other.arrival), cmp.Compare(c.id, other.id))
}

// Candidates returns those in a lobby, in the order in which they will be served.
func Candidates(lobby driver.Status) (all []Candidate) {
	for _, holder := range lobby.Holders {
		c, words := Candidate{Entry: holder}, strings.SplitN(holder.Owner.Label, " ", 6)
		if _, err := fmt.Sscanf(holder.Owner.Label, candidateLayout, &c.Priority, &c.arrival, &c.id, &c.entries); err == nil && len(words) == 6 {
			c.Owner.Label = words[5]
			all = append(all, c)
		}
	}
	slices.SortFunc(all, func(a, b Candidate) int { return cmp.Or(a.compare(b), cmp.Compare(a.entries, b.entries)) })
	return all
}

// justAhead returns the last of those in the lobby who are to be served before c.
func (c Candidate) justAhead(lobby driver.Status) (ahead Candidate, found bool) {
	all := Candidates(lobby)
	i, _ := slices.BinarySearchFunc(all, c, Candidate.compare)
	if i == 0 {
		return Candidate{}, false
	}
	return all[i-1], true
}

func (c Candidate) isBehind(lobby driver.Status) bool {
	_, found := c.justAhead(lobby)
	return found
}
