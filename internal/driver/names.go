package driver

import (
	cryptorand "crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on text, in bytes.
const (
	MaxName       = 512
	MaxStoredName = MaxName + len(OncePrefix)
	MaxLabel      = 255

	ClientIDLength = 16
	IDLength       = 2 * ClientIDLength
)

// OncePrefix sets the locks behind Once apart: no user's name can hold its
// control character. It is stored.
const OncePrefix = "\x1eonce:"

// OnceName is the name under which a Once key is locked and recorded.
func OnceName(key string) string { return OncePrefix + key }

// HelperPrefix begins the Once key of each lock that dibs takes for itself. Keys are apart from
// users' lock names on every store.
const HelperPrefix = "dibs:fleet:"

// HelperName returns the name of a helper lock. The hash keeps it short, whatever texts it is for.
func HelperName(kind string, texts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(texts, "\n")))
	return OnceName(fmt.Sprintf("%s%s:%x", HelperPrefix, kind, sum[:16]))
}

// SplitOnce returns the Once key behind a name, or else the name.
func SplitOnce(name string) (key string, once bool) { return strings.CutPrefix(name, OncePrefix) }

// Listed reports whether List gives a stored name for prefix. The names of Once need
// a prefix that is one too, and what dibs cannot have written is left out.
func Listed(name, prefix string) bool {
	if !strings.HasPrefix(name, prefix) {
		return false
	}
	if _, once := SplitOnce(prefix); once {
		name, _ = SplitOnce(name)
	}
	return CheckName("name", name) == nil
}

// CheckName returns an ErrInvalid unless name is fit to be a lock's name. The
// message calls it what.
func CheckName(what, name string) error {
	if name == "" {
		return Invalidf("the %s is empty", what)
	}
	return CheckText(what, name, MaxName)
}

// CheckText returns an ErrInvalid unless text is at most limit bytes of UTF-8
// without control characters.
func CheckText(what, text string, limit int) error {
	switch {
	case len(text) > limit:
		return Invalidf("the %s has %d bytes, and the limit is %d", what, len(text), limit)
	case !utf8.ValidString(text):
		return Invalidf("the %s %q is not valid UTF-8", what, text)
	case strings.ContainsFunc(text, unicode.IsControl):
		return Invalidf("the %s %q has a control character", what, text)
	}
	return nil
}

// ForeignLabel returns what another program stored with its claim, if that is fit to be a label.
func ForeignLabel(data []byte) string {
	if CheckText("label", string(data), MaxLabel) != nil {
		return ""
	}
	return string(data)
}

// NewClientID returns a random identity for a client.
func NewClientID() string {
	var random [ClientIDLength / 2]byte
	cryptorand.Read(random[:])
	return hex.EncodeToString(random[:])
}

// NewID returns a random identity for a claim of this client.
func NewID(clientID string) string {
	var random [ClientIDLength / 2]byte
	var id [IDLength]byte
	binary.LittleEndian.PutUint64(random[:], rand.Uint64()) // seeded by the operating system
	return string(hex.AppendEncode(append(id[:0], clientID...), random[:]))
}

// ValidID reports whether NewID could have made id.
func ValidID(id string) bool {
	return len(id) == IDLength && strings.Trim(id, "0123456789abcdef") == ""
}

// ClientOf returns the client that made a claim, which is whom to signal.
func ClientOf(id string) string { return id[:min(len(id), ClientIDLength)] }
