package pglock

import (
	"context"
	"strconv"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

const heldExclusively = "mode = 'exclusive' AND " + isLive + " AND " + knownFormat

// withRowLocked runs change once the row of name is locked.
func withRowLocked(ctx context.Context, db sqlstore.Session, name string, change sqlstore.Statement) error {
	return db.Script(ctx, []sqlstore.Statement{{Query: "SELECT FROM {locks} WHERE name = ? FOR UPDATE", Args: []any{name}}, change})
}

// lockedHere is the condition that a row was there to be locked, earlier in this
// transaction. One that was made in between was not.
const lockedHere = "xmax::text = (txid_current() % 4294967296)::text"

// Join implements sqlstore.FastPaths.
func (*server) Join(ctx context.Context, db sqlstore.Session, req driver.Request, _ *sqlstore.SignalChange) (joined *sqlstore.Holder, err error) {
	var holder sqlstore.Holder
	err = withRowLocked(ctx, db, req.Name, sqlstore.Statement{
		Query: `WITH joined AS (
			INSERT INTO {claims} (claim_id, name, mode, host, pid, label, since, expires, permits, stamp, place)
			SELECT ?, name, ?, ?, ?, ?, statement_timestamp(), ` + deadline + `, ?, ?,
				COALESCE((SELECT max(place) FROM {claims} WHERE name = held.name), 0) + 1
			FROM {locks} held WHERE name = ? AND claim_id <> ? AND ` + heldExclusively + " AND " + lockedHere + notSynced + `
				AND NOT EXISTS (SELECT FROM {records} WHERE name = ?)
			ON CONFLICT DO NOTHING RETURNING name AS wanted)
			UPDATE {locks} SET claims = claims + 1 WHERE name = (SELECT wanted FROM joined) RETURNING ` + db.HolderColumns(),
		Args: []any{
			req.ID, string(req.Mode), req.Owner.Host, req.Owner.PID, req.Owner.Label, req.PlaceTTL().Milliseconds(), req.Limit, req.Sent,
			req.Name, req.ID, sqlstore.TombstonePrefix + req.ID,
		},
		Dest: holder.Dest(), Visit: func() { joined = &holder },
	})
	return joined, err
}

// HandOff's statement is in two parts, between which goes the condition that it may grant.
var handOffStart = `WITH successor AS (
	DELETE FROM {claims} WHERE mode = 'exclusive' AND ` + isLive + ` AND claim_id <> ? AND claim_id = (
		SELECT (SELECT claim_id FROM {claims} WHERE name = held.name AND place > 0 ORDER BY place LIMIT 1)
		FROM {locks} held WHERE name = ? AND claim_id = ? AND ` + heldExclusively + " AND " + lockedHere + ") AND "

var handOffEnd = ` RETURNING *)
	UPDATE {locks} held SET claim_id = successor.claim_id, host = successor.host, pid = successor.pid, label = successor.label,
		since = statement_timestamp(), expires = successor.expires, claims = GREATEST(claims - 1, 0),
		token = ` + nextToken + `
	FROM successor WHERE held.name = successor.name
	RETURNING successor.claim_id, ` + driverToken + `, stamp, claims, CASE WHEN ` + successorsClient + ` <> ? THEN pg_notify('` + channelPrefix + `' || ` + successorsClient + `,
		successor.claim_id || ' ' || ` + driverToken + ` || ' ' || CASE WHEN ` + standbyAwaited + ` THEN '-1' ELSE stamp || ' durable' END) END IS NULL`

var (
	successorsClient = "left(successor.claim_id, " + strconv.Itoa(len(driver.NewClientID())) + ")"
	driverToken      = "token / " + strconv.Itoa(sqlstore.TokenUnit)
)

// HandOff implements sqlstore.FastPaths.
func (*server) HandOff(ctx context.Context, db sqlstore.Session, holder driver.Request, _ *sqlstore.SignalChange) (successor *sqlstore.Successor, err error) {
	var next sqlstore.Successor
	err = withRowLocked(ctx, db, holder.Name, sqlstore.Statement{
		Query: handOffStart + db.MayGrant() + handOffEnd, Args: []any{holder.ID, holder.Name, holder.ID, db.Fingerprint(), driver.ClientOf(holder.ID)},
		Dest: []any{&next.ID, &next.Token, &next.Sent, &next.Behind, new(bool)}, Visit: func() { successor = &next },
	})
	return successor, err
}
