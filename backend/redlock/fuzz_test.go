package redlock

import (
	"testing"

	"github.com/dibs/dibs/internal/store/storeurl"
	"github.com/dibs/dibs/internal/testkit/urlfuzz"
)

func FuzzURL(f *testing.F) {
	urlfuzz.Run(f, "redlock", "prefix=p&node_timeout=20ms", func(url string) error {
		u, err := storeurl.Parse(url, 1)
		if err == nil {
			takeConfig(u)
			err = u.Err()
		}
		return err
	})
}

func FuzzWhatANodeStoredIsRefusedOrReadsBack(f *testing.F) {
	f.Add("dibs1 0123abcd 17 1 a value")
	f.Add("dibs1 voting 0a1b 1798372800000 - 5 0a1b,0c2d")
	f.Add("dibs2 ")
	f.Fuzz(func(t *testing.T, stored string) {
		if s, err := parseStanding(stored); err == nil && s.voting && s.blank {
			t.Errorf("%q gives %+v", stored, s)
		}
		if r, err := parseResult(stored); err == nil {
			if again, err := parseResult(r.stored()); err != nil || *again != *r {
				t.Errorf("%+v reads back as %+v, %v", r, again, err)
			}
		}
	})
}
