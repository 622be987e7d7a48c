package redisnode

import (
	"strings"
	"sync"
)

// Slot is a Redis Cluster hash slot.
type Slot uint16

const slots = 16384

// hashTag returns the part of a key that Redis hashes, and whether it is a tag.
func hashTag(key string) (string, bool) {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			return tag, true
		}
	}
	return key, false
}

func slotOf(key string) Slot {
	hashed, _ := hashTag(key)
	return Slot(crc16(hashed) % slots)
}

// crc16 is CRC-16/XMODEM, a byte at a time.
func crc16[T string | []byte](text T) (crc uint16) {
	for i := range len(text) {
		x := crc>>8 ^ uint16(text[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return crc
}

const tagLength = len("{ABCD}")

// tags holds, for each slot, the first tag of four letters from A to Z that
// hashes to it. Braces around the lock's key would not do: it may have its own.
var tags = sync.OnceValue(func() string {
	table := make([]byte, slots*tagLength)
	for n, found := 0, 0; found < slots; n++ {
		tag := [tagLength]byte{'{', byte('A' + n/(26*26*26)), byte('A' + n/(26*26)%26), byte('A' + n/26%26), byte('A' + n%26), '}'}
		if entry := table[int(crc16(tag[1:5])%slots)*tagLength:]; entry[0] == 0 {
			copy(entry, tag[:])
			found++
		}
	}
	return string(table)
})

func (s Slot) tag() string { return tags()[int(s)*tagLength:][:tagLength] }

// TagFor returns a hash tag, in braces, that puts another key in the slot of key.
func TagFor(key string) string {
	if hashed, _ := hashTag(key); hashed != "" && !strings.Contains(hashed, "}") {
		return "{" + hashed + "}"
	}
	return slotOf(key).tag()
}
