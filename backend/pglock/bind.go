package pglock

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

// bind numbers the parameters, and says which statements are not to be prepared. A batch is
// planned for its size, unless a pipeline fixes its plan.
func (s *server) bind(query string, args []any) (string, []any) {
	unprepared := s.isPgx && (isBatch(args) || s.direct.Load() == nil)
	query, args = numbered(query, args)
	if unprepared {
		args = append([]any{pgx.QueryExecModeExec}, args...)
	}
	return query, args
}

func isBatch(args []any) bool {
	return slices.ContainsFunc(args, func(arg any) bool {
		list, _ := arg.([]string)
		return len(list) > 1
	})
}

// numbered also makes a list one parameter, so that a statement's text does not depend on its length.
func numbered(query string, args []any) (string, []any) {
	text, args := make([]byte, 0, len(query)+16*len(args)), slices.Clone(args)
	for i, arg := range args {
		before, after, _ := strings.Cut(query, "?")
		list, isList := arg.([]string)
		column, isIn := strings.CutSuffix(before, "IN (")
		switch {
		case isIn && len(list) == 1:
			args[i], isList = list[0], false
		case isIn && isList:
			before = column + "= ANY ("
		}
		text, query = strconv.AppendInt(append(append(text, before...), '$'), int64(i+1), 10), after
		if isList {
			text, args[i] = append(text, "::text[]"...), array(list)
		}
	}
	return string(append(text, query...)), args
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// array is a list in the text form, which every driver can send.
func array(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = escaper.Replace(item)
	}
	return `{"` + strings.Join(quoted, `","`) + `"}`
}

// casts has the type of each column that is no text.
var casts = map[string]string{
	"pid": "::bigint[]", "token": "::bigint[]", "claims": "::bigint[]", "permits": "::bigint[]", "stamp": "::bigint[]", "place": "::bigint[]",
	"since": "::timestamptz[]", "expires": "::timestamptz[]", "value": "::bytea[]",
}

// rows is the dialect's Rows. Several rows are a list for each column.
func rows(columns []string, values []any) (string, []any) {
	if len(values) == len(columns) {
		return sqlstore.Values(columns, values)
	}
	params, args := make([]string, len(columns)), make([]any, len(columns))
	for i, column := range columns {
		var list []string
		for row := range slices.Chunk(values, len(columns)) {
			list = append(list, text(row[i]))
		}
		params[i], args[i] = "?"+casts[column], list
	}
	return "SELECT * FROM unnest(" + strings.Join(params, ", ") + ")", args
}

func text(value any) string {
	if bytes, ok := value.([]byte); ok {
		return `\x` + hex.EncodeToString(bytes)
	}
	return fmt.Sprint(value)
}
