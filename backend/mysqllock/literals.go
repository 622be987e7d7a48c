package mysqllock

import (
	"encoding/base64"
	"encoding/hex"
	"strconv"
	"strings"
)

// bind writes text and numbers into the statement, which then takes one round trip
// however the application's driver is set up. Results of Once stay parameters, out of
// the sight of whatever logs statements, and in base64, which no character set alters.
func bind(query string, args []any) (string, []any) {
	var bound strings.Builder
	var rest []any
	for _, arg := range args {
		before, after, _ := strings.Cut(query, "?")
		bound.WriteString(before)
		query = after
		switch arg := arg.(type) {
		case string:
			bound.WriteString(literal(arg))
		case []string:
			bound.WriteString(literals(arg))
		case int:
			bound.WriteString(strconv.Itoa(arg))
		case int64:
			bound.WriteString(strconv.FormatInt(arg, 10))
		case []byte:
			if len(arg) <= 1 { // a record's first byte is its kind, and no result
				bound.WriteString(literal(string(arg)))
				break
			}
			bound.WriteString("FROM_BASE64(?)")
			rest = append(rest, base64.StdEncoding.EncodeToString(arg))
		default:
			bound.WriteByte('?')
			rest = append(rest, arg)
		}
	}
	return bound.String() + query, rest
}

// empty is the empty text. Two quotes alone are NULL in one of MariaDB's SQL modes.
const empty = "_binary x''"

// literal means the same bytes in every character set and SQL mode, and has none
// that could end a comment or be taken for a placeholder.
func literal(text string) string {
	if text == "" || strings.ContainsFunc(text, isSpecial) {
		return "_binary x'" + hex.EncodeToString([]byte(text)) + "'"
	}
	return "_binary'" + text + "'"
}

func isSpecial(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_.: ", r)
}

func literals(texts []string) string { return joined(texts, ", ") }

func joined(texts []string, separator string) string {
	list := make([]string, len(texts))
	for i, text := range texts {
		list[i] = literal(text)
	}
	return strings.Join(list, separator)
}
