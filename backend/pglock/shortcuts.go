package pglock

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/sqlstore"
)

// The clock of these statements is stale after a wait for a row, which is safe:
// it makes a lock look held for longer, and a new deadline is still a full TTL
// from when the client sent the call.
const (
	knownFormat = "(SELECT format FROM {meta} WHERE id = 1) = 1"

	// The floor and the row come from one snapshot, and an update never reaches a
	// row that was made later.
	take = `UPDATE {locks} SET claim_id = ?, mode = 'exclusive', host = ?, pid = ?, label = ?,
		since = statement_timestamp(), expires = statement_timestamp() + ? * interval '1 millisecond',
		token = greatest(token + 64, token_floor + 64, 64 * (date_part('epoch', statement_timestamp()) * 1000000)::bigint)
		FROM {meta} WHERE id = 1 AND format = 1 AND name = ? AND claims = 0 AND expires <= statement_timestamp()
		RETURNING token`

	// An empty row grants nothing, so it need not wait for the disk.
	makeRow = `INSERT INTO {locks} (name) SELECT ?::text
		WHERE ` + knownFormat + ` AND set_config('synchronous_commit', 'off', true) = 'off' ON CONFLICT DO NOTHING`

	free = `UPDATE {locks} SET claim_id = '', mode = '', host = '', pid = 0, label = '',
		since = statement_timestamp(), expires = statement_timestamp()
		WHERE name = ? AND claim_id = ? AND claims = 0 AND expires > statement_timestamp() AND ` + knownFormat
)

// shortcuts are the sqlstore.Shortcuts.
type shortcuts struct{}

func (shortcuts) Take(ctx context.Context, db sqlstore.Session, req driver.Request) (token int64, err error) {
	args := []any{req.ID, req.Owner.Host, req.Owner.PID, req.Owner.Label, req.TTL.Milliseconds(), req.Name}
	if err := db.Get(ctx, take, args, &token); err != nil || token > 0 {
		return token, err
	}
	if made, err := db.Exec(ctx, makeRow, req.Name); err != nil || made == 0 {
		return 0, err
	}
	err = db.Get(ctx, take, args, &token)
	return token, err
}

func (shortcuts) Free(ctx context.Context, db sqlstore.Session, req driver.Request) (int64, error) {
	return db.Exec(ctx, free, req.Name, req.ID)
}

func (shortcuts) Extend(ctx context.Context, db sqlstore.Session, ttl time.Duration, names, ids []string) (int64, error) {
	marks := sqlstore.Marks(len(names))
	return db.Exec(ctx, `UPDATE {locks} SET expires = statement_timestamp() + ? * interval '1 millisecond'
		WHERE name = ANY (ARRAY(
			SELECT name FROM {locks} WHERE name IN `+marks+` AND claim_id IN `+marks+` AND expires > statement_timestamp()
			ORDER BY name FOR UPDATE
		)) AND `+knownFormat, append([]any{ttl.Milliseconds()}, sqlstore.Args(names, ids)...)...)
}
