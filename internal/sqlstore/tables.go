package sqlstore

import (
	"regexp"
	"strings"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/storeurl"
)

// DefaultTable is the lock table's name unless the user gives another.
const DefaultTable = "dibs_locks"

// Options is what a backend's options set.
type Options struct{ Table string }

// Tables knows the names of the lock table and its companions.
type Tables struct {
	Name     string // of the lock table, as the user gave it
	replacer *strings.Replacer
}

var tableName = regexp.MustCompile(`^(?:([A-Za-z_]\w{0,62})\.)?([A-Za-z_]\w{0,47})$`)

// TablesFor checks the table's name, which may follow a schema's and a dot.
func TablesFor[Option ~func(*Options)](quote string, opts ...Option) (Tables, error) {
	options := Options{Table: DefaultTable}
	for _, opt := range opts {
		if opt != nil {
			opt(&options)
		}
	}
	name := options.Table
	match := tableName.FindStringSubmatch(name)
	if match == nil {
		return Tables{}, driver.Invalidf("the table name %q must be up to 48 ASCII letters, digits and underscores, and not begin with a digit", name)
	}
	bare := func(suffix string) string { return quote + match[2] + suffix + quote }
	schema := ""
	if match[1] != "" {
		schema = quote + match[1] + quote + "."
	}
	return Tables{name, strings.NewReplacer(
		"{locks}", schema+bare(""),
		"{claims}", schema+bare("_claims"),
		"{records}", schema+bare("_records"),
		"{meta}", schema+bare("_meta"),
		"{claims_index}", bare("_claims_place"),
		"{records_index}", bare("_records_expiry"),
	)}, nil
}

// Expand replaces {locks}, {claims}, {records}, {meta}, {claims_index} and
// {records_index} with quoted names.
func (t Tables) Expand(sql string) string { return t.replacer.Replace(sql) }

// TakeTables is TablesFor with the URL parameter table.
func TakeTables(u *storeurl.URL, quote string) (Tables, error) {
	return TablesFor(quote, func(o *Options) {
		if name, given := u.Take("table"); given {
			o.Table = name
		}
	})
}

// Schema returns a Dialect.Schema with the names that opts choose.
func Schema[Option ~func(*Options)](schema, quote string, opts ...Option) (string, error) {
	tables, err := TablesFor(quote, opts...)
	if err != nil {
		return "", err
	}
	return tables.Expand(schema), nil
}
