package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/dibs/dibs"
)

func FuzzStoredTextCannotActOnATerminal(f *testing.F) {
	for _, seed := range []string{"库存:42", "\x1b[2J", "\u009b31m", "\x9b", "a\u202eb", "\u2066", "\x7f", "a\tb\nc\r", "\U000e0041", `\u202e`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		claims := []dibs.Claim{{ID: text, Mode: dibs.Mode(text), Host: text, Label: text}}
		status := dibs.Status{Name: text, Holders: claims, Waiters: claims}
		var out bytes.Buffer
		out.WriteString(lockAsJSON(status) + errorText(errors.New(text)) + describeQueue(status, 0))
		_ = printClaims(&out, claims, claims)
		_ = printPage(&out, []dibs.Status{status}, true)
		_ = printFitted(&out, []dibs.Status{status}, true)
		_ = printFindings(&out, doctorJSON{Findings: []finding{{Detail: text, Cure: text}}})
		acts := func(r rune) bool { return r != '\n' && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) }
		if !utf8.Valid(out.Bytes()) || bytes.ContainsFunc(out.Bytes(), acts) {
			t.Errorf("the output is %q", out.String())
		}
		var decoded lockJSON
		if err := json.Unmarshal([]byte(lockAsJSON(status)), &decoded); err != nil || utf8.ValidString(text) && decoded.Name != text {
			t.Errorf("JSON gives back %q, %v", decoded.Name, err)
		}
	})
}

func TestListingsStreamAndAFailedOneDoesNotLookWhole(t *testing.T) {
	const count = 2*pageSize + 1
	for name, render := range map[string]func(io.Writer, locks) error{"table": layout(printPage).printTable, "json": printArray} {
		var out bytes.Buffer
		err := render(&out, func(yield func(dibs.Status, error) bool) {
			for i := range count {
				yield(dibs.Status{Name: "lock-" + strconv.Itoa(i)}, nil)
			}
			if printed := strings.Count(out.String(), "lock-"); printed < count-pageSize {
				t.Errorf("%s: only %d locks were printed as they came", name, printed)
			}
			yield(dibs.Status{}, dibs.ErrUnavailable)
		})
		if printed := strings.Count(out.String(), "lock-"); printed != count || !errors.Is(err, dibs.ErrUnavailable) || json.Valid(out.Bytes()) {
			t.Errorf("%s: printed %d of %d locks, returned %v", name, printed, count, err)
		}
	}
}

func TestDoctorKeepsUnknownApartFromOK(t *testing.T) {
	result := doctorJSON{Works: true, Findings: []finding{
		{Check: "eviction", Verdict: verdictUnknown, Detail: "CONFIG is denied"},
		{Check: "clock", Verdict: verdictWarning, Detail: "it is off", Cure: "run chrony"},
	}}
	const want = `unknown  eviction  CONFIG is denied
warning  clock     it is off
                   cure: run chrony

Locking works. Warnings: 1. Unknown: 1.
`
	var out strings.Builder
	if err := printFindings(&out, result); err != nil || out.String() != want {
		t.Errorf("got %v and\n%s", err, &out)
	}
	if got := jsonLine(result); !strings.Contains(got, `{"check":"eviction","verdict":"unknown","detail":"CONFIG is denied"}`) {
		t.Errorf("the JSON is %s", got)
	}
}

func TestTheLocalURLKeepsAnyPath(t *testing.T) {
	for path, want := range map[string]string{
		"/home/a b/100%?#/locks.db": "sqlite:///home/a%20b/100%25%3F%23/locks.db",
		"C:/Users/a/locks.db":       "sqlite:///C:/Users/a/locks.db",
	} {
		if got := sqliteURL(path); got != want {
			t.Errorf("%s gives %s, want %s", path, got, want)
		}
	}
}
