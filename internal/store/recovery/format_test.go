package recovery

import (
	"errors"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

const format1 = "mark1 1800000015000 1800000000000 second first always"

func TestFormat1(t *testing.T) {
	want := lockstate.Mark{
		Incarnation: "second", Continues: "first", Durability: "always",
		Since: time.UnixMilli(1800000000000), Until: time.UnixMilli(1800000015000),
	}
	if got, err := Decode(format1); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	for text, want := range map[string]error{"": nil, "mark1 0 5 a  ": nil, "mark2 anything": errors.ErrUnsupported, "mark1 x 5 a  ": driver.ErrInvalid, "hello": driver.ErrInvalid} {
		if _, err := Decode(text); !errors.Is(err, want) {
			t.Errorf("%q gives %v, want %v", text, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(format1)
	f.Fuzz(func(t *testing.T, text string) {
		if mark, err := Decode(text); err == nil && Encode(mark) != text {
			t.Errorf("%q comes back as %q", text, Encode(mark))
		}
	})
}
