package casstore

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/dibs/dibs/internal/driver"
)

const (
	// Format is the version of the stored format.
	Format = 1

	// MaxValue is the longest value, in bytes.
	MaxValue = 128 << 10

	maxParts = driver.MaxRecord/MaxValue + 1
)

// Lock is the value for one name, as JSON. Its times are Unix microseconds by the store's clock.
// A Skew is what the writer of the time before it had to add to get its host's.
type Lock struct {
	Format  int      `json:"format"`
	Name    string   `json:"name"`
	Token   int64    `json:"token,string"` // the last one granted; 0 while the Lock is blank
	Holders []Claim  `json:"holders,omitempty"`
	Waiters []Claim  `json:"waiters,omitempty"`
	Foreign *Foreign `json:"foreign,omitempty"`
	Result  *Result  `json:"result,omitempty"`
	Kept    int64    `json:"kept,omitempty"` // until when it stays, although idle: see keptUntil
	Written int64    `json:"written"`        // no later than the write
	Skew    int64    `json:"skew,omitempty"`
	Nonce   string   `json:"nonce"` // some stores keep the version if the bytes are the same
}

// Idle is true of a Lock that has no claim and no result, not even expired ones.
func (l Lock) Idle() bool {
	return len(l.Holders)+len(l.Waiters) == 0 && l.Foreign == nil && l.Result == nil
}

// Claim is a holder or a waiter.
type Claim struct {
	ID    string      `json:"id"`
	Mode  driver.Mode `json:"mode"`
	Limit int         `json:"limit,omitempty"`
	driver.Owner
	Token   int64 `json:"token,string,omitempty"`
	Sent    int64 `json:"sent,omitempty"`
	Since   int64 `json:"since"`
	Expires int64 `json:"expires"`
	Skew    int64 `json:"skew,omitempty"`
	Lasts   int64 `json:"lasts,omitempty"` // milliseconds, from when Expires was set
}

// Foreign is another program's hold on a lock, which only Values can know of. Its own
// times are on another clock, so it lasts For a while from when it was first Seen.
type Foreign struct {
	Holder  string `json:"holder"`
	Seen    string `json:"seen"` // changes with each renewal
	For     int64  `json:"for"`
	Expires int64  `json:"expires"` // 0 until the Store has set it
	Skew    int64  `json:"skew,omitempty"`
}

// Result is a record: in Value, or in so many Parts.
type Result struct {
	Claim   string `json:"claim"`
	Expires int64  `json:"expires"`
	Skew    int64  `json:"skew,omitempty"`
	Value   []byte `json:"value,omitempty"`
	Parts   int    `json:"parts,omitempty"`
}

// Decode reads the value at key.
func Decode(key string, value []byte) (l Lock, err error) {
	err = decode(key, value, &l, &l.Format)
	posesAsForeign := slices.ContainsFunc(slices.Concat(l.Holders, l.Waiters), func(c Claim) bool { return c.ID == foreignID })
	badParts := l.Result != nil && (l.Result.Parts < 0 || l.Result.Parts > maxParts)
	if err == nil && (posesAsForeign || badParts) {
		err = notOurs(key)
	}
	return l, err
}

func notOurs(key string) error {
	return driver.Invalidf("the value at %q was not written by dibs: delete it, or choose another prefix", key)
}

func decode[T Lock | floor](key string, value []byte, into *T, format *int) error {
	switch err := json.Unmarshal(value, into); {
	case *format > Format:
		return driver.NewerFormat("the value at "+strconv.Quote(key), *format, Format)
	case err != nil || *format != Format:
		return notOurs(key)
	}
	return nil
}

// Encode gives bytes that no other call gives.
func (l Lock) Encode() []byte {
	l.Format, l.Nonce = Format, strconv.FormatUint(rand.Uint64(), 36)
	value, _ := json.Marshal(l) // strings and numbers always encode
	return value
}

// floor is above the tokens of all Locks that were deleted.
type floor struct {
	Format int   `json:"format"`
	Token  int64 `json:"token,string"`
}
