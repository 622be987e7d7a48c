package core

import (
	"slices"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/driver"
)

// Users keep tickets, and stores keep owners' holders, so these have to stay as they are.

func TestATicketForSeveralLocksIsRead(t *testing.T) {
	const id, text = "0123456789abcdef0123456789abcdef", "dibs2.cBHfIjAxMjM0NTY3ODlhYmNkZWYwMTIzNDU2Nzg5YWJjZGVmIDAwMDAwMDAwYTFiMmMzZDRlNWY2MGExYjJjM2Q0ZTA1IGV4Y2x1c2l2ZSAwIHN0YWdpbmcgZW52CjAxMjM0NTY3ODlhYmNkZWYwMTIzNDU2Nzg5YWJjZGVmIDAxMjM0NTY3ODlhYmNkZWYwMTIzNDU2Nzg5YWJjZGVmIHBlcm1pdCAyIGRi"
	want := Ticket{
		{Name: "staging env", ID: id, Mode: driver.Exclusive, origin: origin{0xa1b2c3d4e5f6, 0x0a1b2c3d4e}, turn: 5},
		{Name: "db", ID: id, From: id, Mode: driver.Permit, Limit: 2},
	}
	if got, err := ParseTicket(text); err != nil || !slices.Equal(got, want) || want.Text() != text {
		t.Errorf("it reads as %+v (%v)", got, err)
	}
}

func TestTheNamesBehindOwnersAndStoresStay(t *testing.T) {
	if id := detachedID("host 1", "reboot"); !strings.HasPrefix(id, "fbf7bc517aa151ae1a9c96d3") || !driver.ValidID(id) {
		t.Errorf("the owner's holder is %s", id)
	}
	if name := IdentityName(); name != "\x1eonce:dibs:fleet:store:e3b0c44298fc1c149afbf4c8996fb924" {
		t.Errorf("the store's identity is under %q", name)
	}
}
