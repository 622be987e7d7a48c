package idempotency

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/dunglas/httpsfv"
)

const (
	keyHeader = "Idempotency-Key"
	maxKey    = 255
)

// parseKey reads the draft's quoted form, and the bare form that most clients
// send. Its errors continue the sentence "The header ...".
func parseKey(fields []string) (string, error) {
	if len(fields) == 0 {
		return "", errors.New("is missing, and this operation needs one")
	}
	if len(fields) > 1 {
		return "", errors.New("was sent more than once")
	}
	key := strings.Trim(fields[0], " \t")
	if strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", errors.New("may have only printable ASCII characters")
	}
	if strings.HasPrefix(key, `"`) {
		item, err := httpsfv.UnmarshalItem([]string{key})
		if err != nil {
			return "", errors.New("is not one well-formed quoted string")
		}
		key, _ = item.Value.(string)
	} else if strings.Contains(key, ",") {
		return "", errors.New("has a comma, so it may be two keys that a proxy joined: put the key in double quotes")
	}
	if key == "" || len(key) > maxKey {
		return "", fmt.Errorf("has a key of %d characters, and needs one of 1 to %d", len(key), maxKey)
	}
	return key, nil
}

// onceKey returns the key for Once, whose form is stored. It is a hash because caller may be any text, even a
// credential.
func onceKey(caller, key string) string {
	return "idempotency:" + digest([]byte(caller), []byte(key))
}

func digest(parts ...[]byte) string {
	hash := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(hash, "%d:", len(part))
		hash.Write(part)
	}
	return hex.EncodeToString(hash.Sum(nil))
}
