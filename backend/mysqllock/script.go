package mysqllock

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

// scriptForm is what surrounds several statements so that they make one query.
type scriptForm struct{ before, after string }

// The first form needs the driver's multiStatements. The second is MariaDB's block, which works on an
// application's pool as it is, but not in Oracle mode. A proxy may refuse either.
var scriptForms = []scriptForm{{"", ""}, {"BEGIN NOT ATOMIC ", "; END"}}

func (s *fastPaths) probeScripts(ctx context.Context, db sqlstore.Session) error {
	for _, form := range scriptForms {
		var works bool
		err := form.send(ctx, db, []string{"DO 0", "SELECT true"}, []sqlstore.Statement{{Dest: []any{&works}, Visit: func() {}}})
		if _, refused := errors.AsType[*mysql.MySQLError](err); err != nil && !refused {
			return err
		}
		if works && err == nil {
			s.script.Store(&form)
			break
		}
	}
	return nil
}

// pipeline is the dialect's Pipeline. A script has no parameters.
func (s *fastPaths) pipeline(ctx context.Context, db sqlstore.Session, statements []sqlstore.Statement) (sent bool, err error) {
	form := s.script.Load()
	if form == nil || len(statements) == 1 {
		return false, nil
	}
	queries := make([]string, len(statements))
	for i, statement := range statements {
		var params []any
		if queries[i], params = bind(db.Expand(statement.Query), statement.Args); len(params) > 0 {
			return false, nil
		}
	}
	// A proxy may overlook a transaction that began in a script, and replace its connection in silence.
	// The savepoint is then gone, and the next script fails before it can write without its locks.
	if db.InTransaction() && queries[0] != begin[0] && queries[0] != commit {
		queries = slices.Insert(queries, 0, "RELEASE SAVEPOINT dibs")
	}
	if db.InTransaction() && !slices.Contains(queries, commit) {
		queries = append(queries, "SAVEPOINT dibs")
	}
	return true, form.send(ctx, db, queries, statements)
}

// send gives the script's results to those of statements that have rows.
func (f scriptForm) send(ctx context.Context, db sqlstore.Session, queries []string, statements []sqlstore.Statement) error {
	for _, query := range queries {
		if limit, _, _ := strings.Cut(query, "*/"); f.before != "" && strings.HasPrefix(limit, timeLimit) {
			f.before = limit + "*/ " + f.before // within a block, a statement's time limit counts for nothing
		}
	}
	return db.On(ctx, func(conn *sql.Conn) error {
		rows, err := conn.QueryContext(ctx, f.before+strings.Join(queries, "; ")+f.after)
		if err != nil {
			return err
		}
		defer rows.Close()
		more := true
		for _, statement := range statements {
			if statement.Visit == nil {
				continue
			}
			if !more {
				return cmp.Or(rows.Err(), errors.New("a script has returned too few results"))
			}
			if err := statement.Scan(rows); err != nil {
				return err
			}
			more = rows.NextResultSet() // which also waits for the statements that have no rows
		}
		return cmp.Or(rows.Err(), rows.Close())
	})
}
