package core

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/driver"
)

// Users store tickets. docs/formats.md describes their text.
const (
	ticketPrefix   = "dibs"
	oneLockFormat  = 1
	severalFormat  = 2
	confirmedMagic = "00000000"
	confirmedFrom  = confirmedMagic + "%012x%010x%02x"
)

var ticketEncoding = base64.RawURLEncoding.Strict()

// Ticket is the holders that one ticket stands for. It has at least one.
type Ticket []Detached

// Detached is a holder that no client has.
type Detached struct {
	Name, ID string
	Mode     driver.Mode
	Limit    int
	Token    int64 // that it had as a lease; not in the text

	// From is the ID that it had as a lease, if the store has not confirmed the change.
	// Otherwise From is empty, and its place in the text has the rest.
	From   string
	origin origin
	turn   int // of its token
}

// Names returns the names of the ticket's locks.
func (t Ticket) Names() []string {
	names := make([]string, len(t))
	for i, d := range t {
		names[i] = d.Name
	}
	return names
}

// Text returns the ticket as users see it.
func (t Ticket) Text() string {
	lines := make([]string, len(t))
	for i, d := range t {
		from := d.From
		if from == "" {
			from = fmt.Sprintf(confirmedFrom, d.origin.store, d.origin.address, d.turn)
		}
		lines[i] = fmt.Sprintf("%s %s %s %d %s", d.ID, from, d.Mode, d.Limit, d.Name)
	}
	text := []byte(strings.Join(lines, "\n"))
	body := append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(text)), text...)
	return ticketPrefix + strconv.Itoa(formatFor(len(t))) + "." + ticketEncoding.EncodeToString(body)
}

func formatFor(locks int) int {
	if locks > 1 {
		return severalFormat
	}
	return oneLockFormat
}

// ParseTicket never quotes the text, which may be most of a good ticket.
func ParseTicket(text string) (Ticket, error) {
	head, encoded, _ := strings.Cut(strings.TrimSpace(text), ".")
	number, marked := strings.CutPrefix(head, ticketPrefix)
	format, err := strconv.Atoi(number)
	switch {
	case head == "" && encoded == "":
		return nil, driver.Invalidf("the ticket is empty")
	case !marked || err != nil || format < oneLockFormat:
		return nil, driver.Invalidf(`that is not a ticket: one begins with "dibs1." or "dibs2."`)
	case format > severalFormat:
		return nil, driver.Invalidf("%w", driver.NewerFormat("the ticket", format, severalFormat))
	}

	damaged := driver.Invalidf("the ticket is damaged: it was cut short or altered")
	body, err := ticketEncoding.DecodeString(encoded)
	if err != nil || len(body) < crc32.Size || binary.BigEndian.Uint32(body) != crc32.ChecksumIEEE(body[crc32.Size:]) {
		return nil, damaged
	}
	var t Ticket
	for line := range strings.SplitSeq(string(body[crc32.Size:]), "\n") {
		d, ok := parseDetached(line)
		if !ok || slices.ContainsFunc(t, func(other Detached) bool { return other.Name == d.Name }) {
			return nil, damaged
		}
		t = append(t, d)
	}
	if format != formatFor(len(t)) {
		return nil, damaged
	}
	return t, nil
}

func parseDetached(line string) (_ Detached, ok bool) {
	fields := strings.SplitN(line, " ", 5)
	if len(fields) < 5 {
		return Detached{}, false
	}
	limit, err := strconv.Atoi(fields[3])
	d := Detached{ID: fields[0], From: fields[1], Mode: driver.Mode(fields[2]), Limit: limit, Name: fields[4]}
	unlimited := (d.Mode == driver.Exclusive || d.Mode == driver.Shared) && d.Limit == 0
	limited := d.Mode == driver.Permit && d.Limit >= 1 && d.Limit <= MaxLimit
	if err != nil || !unlimited && !limited || !driver.ValidID(d.ID) || !driver.ValidID(d.From) || driver.CheckName("name", d.Name) != nil {
		return Detached{}, false
	}
	if strings.HasPrefix(d.From, confirmedMagic) {
		_, err = fmt.Sscanf(d.From, confirmedFrom, &d.origin.store, &d.origin.address, &d.turn)
		d.From = ""
	}
	return d, err == nil && d.turn < maxTurns
}
