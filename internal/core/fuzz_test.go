package core

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"testing"
)

func FuzzATicketIsRefusedUnquotedOrReadsBack(f *testing.F) {
	const id = "0123456789abcdef0123456789abcdef"
	f.Add(id + " " + id + " permit 2 deploy prod")
	f.Add(id + " 00000000ffffffffffff00000000013f shared 0 a\n" + id + " " + id + " exclusive 0 b")
	f.Add("dibs1.AAAA")
	f.Fuzz(func(t *testing.T, text string) {
		sealed := ticketEncoding.EncodeToString(append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE([]byte(text))), text...))
		for _, ticket := range []string{text, "dibs1." + sealed, "dibs2." + sealed} { // chance would never get past the checksum
			d, err := ParseTicket(ticket)
			if err != nil && len(sealed) > 20 && strings.Contains(err.Error(), sealed) {
				t.Errorf("the error shows the ticket: %v", err)
			} else if again, _ := ParseTicket(d.Text()); err == nil && !slices.Equal(again, d) {
				t.Errorf("%+v reads back as %+v", d, again)
			}
		}
	})
}
