package pglock

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

const insertRecords = `INSERT INTO {records} (name, claim_id, expires, value)
	SELECT name, claim_id, statement_timestamp() + keep * interval '1 microsecond', value
	FROM unnest(?, ?, ?::bigint[], ?::bytea[]) AS wanted (name, claim_id, keep, value)
	JOIN (SELECT name, claim_id FROM {locks} WHERE name IN (?) AND ` + isLive + ` FOR UPDATE SKIP LOCKED) AS held USING (name, claim_id)
	WHERE ` + knownFormat + ` AND ` + noWait + ` ON CONFLICT DO NOTHING RETURNING claim_id`

// FirstRecords implements sqlstore.FastPaths.
func (*server) FirstRecords(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims, values [][]byte, keeps []time.Duration) (recorded []string, err error) {
	micros, texts := make([]string, len(keeps)), make([]string, len(keeps))
	for i, keep := range keeps {
		micros[i], texts[i] = text(keep.Microseconds()), text(values[i])
	}
	var id string
	err = db.Each(ctx, insertRecords, []any{claims.Names, claims.IDs, micros, texts, claims.Names}, []any{&id}, func() { recorded = append(recorded, id) })
	return recorded, err
}
