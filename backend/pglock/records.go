package pglock

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

const insertRecords = `INSERT INTO {records} (name, claim_id, expires, value)
	SELECT name, claim_id, statement_timestamp() + keep * interval '1 microsecond', value
	FROM unnest(?::text[], ?::text[], ?::bigint[], ?::bytea[]) AS wanted (name, claim_id, keep, value)
	JOIN (SELECT name, claim_id FROM {locks} WHERE name = ANY (?::text[]) AND ` + isLive + ` FOR UPDATE SKIP LOCKED) AS held USING (name, claim_id)
	WHERE ` + knownFormat + ` ON CONFLICT DO NOTHING RETURNING claim_id`

// FirstRecords implements sqlstore.FastPaths.
func (s *server) FirstRecords(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims, values [][]byte, keeps []time.Duration) (recorded []string, err error) {
	if !s.pipelines() {
		return nil, nil
	}
	micros := make([]int64, len(keeps))
	for i, keep := range keeps {
		micros[i] = keep.Microseconds()
	}
	var id string
	err = pipeline(ctx, db, noWait, statement{
		insertRecords, []any{claims.Names, claims.IDs, micros, values, claims.Names}, []any{&id}, func() { recorded = append(recorded, id) },
	})
	return recorded, err
}
