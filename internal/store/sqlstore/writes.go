package sqlstore

import (
	"slices"
	"strings"
)

// maxRows keeps a statement well below every database's limit on parameters.
const maxRows = 500

// table describes the columns that an upsert gives. The first is the key.
type table struct {
	name    string
	columns []string
}

// upsert queues the writing of rows, given as one list of values. Of a row that exists, it
// changes only the columns in overwrite.
func (s Session) upsert(t table, overwrite []string, values []any) {
	for chunk := range slices.Chunk(values, maxRows*len(t.columns)) {
		rows, args := s.dialect.Rows(t.columns, chunk)
		s.Queue(Statement{Query: "INSERT INTO " + t.name + " (" + strings.Join(t.columns, ", ") + ") " + rows + s.dialect.OnConflict(t.columns[0], overwrite), Args: args})
	}
}

// Values is Dialect.Rows in standard SQL.
func Values(columns []string, values []any) (string, []any) {
	return "VALUES " + Repeat("("+Repeat("?", len(columns))+")", len(values)/len(columns)), values
}

// byKey names a table and picks rows by their keys.
func (s Session) byKey(t table, keys []string) (string, []any) {
	if s.dialect.ByKey != nil {
		return s.dialect.ByKey(t.name, t.columns[0], keys)
	}
	return t.name + " WHERE " + t.columns[0] + " IN (?)", []any{keys}
}

// delete queues the deletion of the rows with these keys. also is empty, or AND and a further condition.
func (s Session) delete(t table, keys []string, also string, args ...any) {
	target := ""
	if s.dialect.ByKey != nil {
		target = t.name
	}
	for chunk := range slices.Chunk(keys, maxRows) {
		rows, keys := s.byKey(t, chunk)
		s.Queue(Statement{Query: "DELETE " + target + " FROM " + rows + also, Args: append(keys, args...)})
	}
}
