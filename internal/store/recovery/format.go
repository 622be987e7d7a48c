package recovery

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

const (
	formatPrefix = "mark"
	format       = 1
)

// Encode returns the stored form of a mark, which is empty for no mark:
//
//	mark1 UNTIL SINCE INCARNATION CONTINUES DURABILITY
//
// One space separates the fields, and the last two may be empty. Times are Unix milliseconds, or 0.
func Encode(m lockstate.Mark) string {
	if m.Incarnation == "" {
		return ""
	}
	return fmt.Sprintf("%s%d %d %d %s %s %s", formatPrefix, format, millis(m.Until), millis(m.Since), m.Incarnation, m.Continues, m.Durability)
}

// Decode is the inverse of Encode, and takes no other text.
func Decode(text string) (lockstate.Mark, error) {
	var m lockstate.Mark
	fields := strings.Split(text, " ")
	if digits, ours := strings.CutPrefix(fields[0], formatPrefix); ours {
		if found, _ := strconv.Atoi(digits); found > format {
			return m, driver.NewerFormat("the recovery mark", found, format)
		}
	}
	if len(fields) == 6 {
		m = lockstate.Mark{Until: instant(fields[1]), Since: instant(fields[2]), Incarnation: fields[3], Continues: fields[4], Durability: fields[5]}
	}
	if Encode(m) != text {
		return lockstate.Mark{}, driver.Invalidf("the recovery mark %.80q was not written by dibs: delete it", text)
	}
	return m, nil
}

func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func instant(millis string) time.Time {
	if n, _ := strconv.ParseInt(millis, 10, 64); n != 0 {
		return time.UnixMilli(n)
	}
	return time.Time{}
}
