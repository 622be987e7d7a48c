package sqlitelock

import (
	"testing"

	"github.com/dibs/dibs/internal/sqlstore"
	"github.com/dibs/dibs/internal/sqlstore/sqltest"
)

func TestFormat1IsReadAndWritten(t *testing.T) {
	dialect, err := newDialect(sqlstore.DefaultTable)
	sqltest.Must(t, err)
	sqltest.Format(t, dialect.Tables.Expand(schema), newStore(t), newStore(t))
}
