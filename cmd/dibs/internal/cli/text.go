package cli

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// isUnprintable is true of control characters, bidi controls and whatever else acts on
// a terminal or cannot be seen there.
func isUnprintable(r rune) bool { return !unicode.IsGraphic(r) }

// safeText returns stored text as it is if that is safe and unambiguous, or else quoted.
func safeText(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, isUnprintable) || strings.TrimSpace(text) != text || strings.HasPrefix(text, `"`) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}

// oneLine turns a message, which may quote a server, into one line that is safe on a terminal.
func oneLine(text string) string {
	return escapeUnprintable(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\t' }), " "))
}

// truncateBytes cuts text to at most this many bytes, and shows that it did.
func truncateBytes(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}

// escapeUnprintable writes unprintable characters as JSON escapes.
func escapeUnprintable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if !isUnprintable(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String()
}

// jsonLine encodes value on one line that is safe on a terminal too.
func jsonLine[T lockJSON | keyJSON | ticketJSON | eventJSON | doctorJSON](value T) string {
	encoded, _ := json.Marshal(value) // these types cannot fail
	return escapeUnprintable(string(encoded))
}

// formatDuration rounds a duration for people. Zero stands for unknown.
func formatDuration(d time.Duration) string {
	switch {
	case d <= 0:
		return "-"
	case d < time.Second:
		return max(d.Round(time.Millisecond), time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
