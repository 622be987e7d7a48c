package mysqllock

import (
	"context"
	"errors"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

// FirstRecords implements sqlstore.FastPaths. A count does not say which records were stored, so
// unless all were, a transaction has to find out.
func (*fastPaths) FirstRecords(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims, values [][]byte, keeps []time.Duration) ([]string, error) {
	var args []any
	for _, keep := range keeps {
		args = append(args, keep.Microseconds())
	}
	for _, value := range values {
		args = append(args, value)
	}
	names := literals(claims.Names)
	own := "ELT(FIELD(held.name, " + names + "), " + sqlstore.Repeat("?", len(values)) + ")"
	stored, err := db.Exec(ctx, noWait+"INSERT INTO {records} (name, claim_id, expires, value) "+
		"SELECT name, claim_id, UTC_TIMESTAMP(6) + INTERVAL "+own+" MICROSECOND, "+own+" FROM {locks} held"+byKey+
		" WHERE name IN ("+names+") AND claim_id IN ("+literals(claims.IDs)+") AND expires > UTC_TIMESTAMP(6) AND "+usable+" FOR UPDATE /*!80001 NOWAIT */", args...)
	switch {
	case errors.Is(err, &mysql.MySQLError{Number: duplicateKey}):
		return nil, nil
	case err != nil || stored != int64(len(values)):
		return nil, err
	}
	return claims.IDs, nil
}
