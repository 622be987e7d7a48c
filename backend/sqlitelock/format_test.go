package sqlitelock

import (
	"testing"

	"github.com/dibs/dibs/internal/store/sqlstore"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

func TestFormat1IsReadAndWritten(t *testing.T) {
	dialect, err := newDialect(sqlstore.DefaultTable)
	sqltest.Must(t, err)
	sqltest.Format(t, dialect.Tables.Expand(schema), func() sqltest.Store { return newStore(t) })
}
