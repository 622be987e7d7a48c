package idempotency

import (
	"strconv"
	"strings"
	"testing"
)

func TestQuotedAndBareKeysAreTheSameKey(t *testing.T) {
	a := newAPI(t, echo)
	for bare, quoted := range map[string]string{
		"8e03978e-40d5-43e8":     `"8e03978e-40d5-43e8"`,
		"YWJj+/==":               ` "YWJj+/==";v=1`,
		`a "b" \c`:               `"a \"b\" \\c"`,
		strings.Repeat("k", 255): `"` + strings.Repeat("k", 255) + `"`,
	} {
		a.want(with(charge(), keyHeader, bare), 201, false)
		a.want(with(charge(), keyHeader, quoted), 201, true)
	}
}

func TestABadKeyGets400AndTheReason(t *testing.T) {
	a := newAPI(t, echo)
	for reason, fields := range map[string][]string{
		"more than once":  {"a", "a"},
		"printable ASCII": {"clé"},
		"well-formed":     {`"open`},
		"not one":         {`"a", "b"`},
		"comma":           {"a, b"},
		"0 characters":    {`""`},
		"256 characters":  {strings.Repeat("k", 256)},
	} {
		a.wantProblem(with(charge(), keyHeader, fields...), 400, reason)
	}
	a.wantRuns(0)
}

func FuzzAKeySurvivesQuoting(f *testing.F) {
	for _, seed := range []string{"k", `"a,b"`, `"a\"b";x=?1`, `"a";d=@`, `"a";s=%"%`, `"a";s=%`, `"a";b=:`, `"\`, ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, field string) {
		if key, err := parseKey([]string{field}); err == nil {
			if again, err := parseKey([]string{strconv.Quote(key)}); again != key {
				t.Errorf("%q became %q, %v", key, again, err)
			}
		}
	})
}
