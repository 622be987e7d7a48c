package pglock

import (
	"context"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

const (
	deadline    = "statement_timestamp() + ? * interval '1 millisecond'"
	knownFormat = "(SELECT format FROM {meta} WHERE id = 1) = 1"
	isLive      = "expires > statement_timestamp()"

	// noWait has the statement fail if it meets a locked row.
	noWait = "(SELECT set_config('lock_timeout', '1ms', true)) <> ''"

	// notSynced lets the statement's commit return before it is on disk.
	notSynced = " AND (SELECT set_config('synchronous_commit', 'off', true)) = 'off'"

	// A release that hands nothing on need not be durable: if a crash loses it, the
	// lock is merely taken until its TTL ends. maxDelay bounds that.
	maxDelay = 30 * time.Second
)

var nextToken, clockToken = sqlstore.TokenSQL("(date_part('epoch', now()) * 1000000)::bigint")

// take is the statement that takes idle rows. It sees the floor, the tombstones and the row in one
// snapshot, since rowsOf never reaches a row that was made or changed later.
func take(db sqlstore.Session, claims sqlstore.Claims, taken, token *int64) sqlstore.Statement {
	tombstones := make([]string, len(claims.IDs))
	for i, id := range claims.IDs {
		tombstones[i] = sqlstore.TombstonePrefix + id
	}
	return sqlstore.Statement{
		Query: "UPDATE {locks} SET claim_id = (?)[array_position(?, name)], mode = 'exclusive', host = ?, pid = ?, label = ?, " +
			"since = statement_timestamp(), expires = " + deadline + ", token = " + clockToken +
			rowsOf(claims, "claims = 0 AND NOT "+isLive+" AND token < "+clockToken) +
			" AND (SELECT token_floor FROM {meta} WHERE id = 1 AND format = 1) < " + clockToken +
			" AND NOT EXISTS (SELECT FROM {records} WHERE name IN (?)) AND " + db.MayGrant() + " RETURNING token",
		Args: []any{claims.IDs, claims.Names, claims.Owner.Host, claims.Owner.PID, claims.Owner.Label, claims.TTL.Milliseconds(), claims.Names, tombstones, db.Fingerprint()},
		Dest: []any{token}, Visit: func() { *taken++ },
	}
}

// TakeIdle implements sqlstore.FastPaths.
func (*server) TakeIdle(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (taken, token int64, err error) {
	if err := db.Send(ctx, take(db, claims, &taken, &token)); err != nil {
		return 0, 0, err
	}
	return taken, token, nil
}

// TakeNew implements sqlstore.FastPaths. A row may have come and gone since the snapshot of an
// insert, so that only makes empty rows, which need not wait for the disk.
func (s *server) TakeNew(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (taken, token int64, anyNew bool, err error) {
	insert := sqlstore.Statement{
		Query: "WITH made AS (INSERT INTO {locks} (name) SELECT name FROM unnest(?) AS wanted (name) WHERE (SELECT true FROM {locks} WHERE name = wanted.name) IS NULL AND " +
			knownFormat + " AND " + noWait + notSynced + " ON CONFLICT DO NOTHING RETURNING true) SELECT true FROM made LIMIT 1",
		Args: []any{claims.Names}, Dest: []any{&anyNew}, Visit: func() {},
	}
	if s.direct.Load() != nil {
		err = db.Script(ctx, []sqlstore.Statement{insert}, take(db, claims, &taken, &token))
	} else if err = db.Send(ctx, insert); anyNew && err == nil {
		err = db.Send(ctx, take(db, claims, &taken, &token))
	}
	if err != nil {
		return 0, 0, false, err
	}
	return taken, token, anyNew, nil
}

// Free implements sqlstore.FastPaths.
func (*server) Free(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (freed int64, live []string, err error) {
	query := "UPDATE {locks} SET claim_id = '', mode = '', host = '', pid = 0, label = '', since = statement_timestamp(), expires = statement_timestamp()" +
		holders(claims, " AND claims = 0")
	if claims.TTL <= maxDelay {
		query += notSynced
	}
	var name string
	err = db.Each(ctx, query+" RETURNING name", []any{claims.Names, claims.IDs}, []any{&name}, func() {
		i, _ := slices.BinarySearch(claims.Names, name)
		live = append(live, claims.IDs[i])
	})
	return int64(len(live)), live, err
}

const extension = "UPDATE {locks} SET expires = GREATEST(expires, " + deadline + ")"

// Extend implements sqlstore.FastPaths.
func (*server) Extend(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (int64, error) {
	return db.Exec(ctx, extension+holders(claims, ""), claims.TTL.Milliseconds(), claims.Names, claims.IDs)
}

// Confirm implements sqlstore.FastPaths.
func (*server) Confirm(ctx context.Context, db sqlstore.Session, claim sqlstore.Claims) (token int64, err error) {
	err = db.Get(ctx, extension+holders(claim, "")+" AND "+db.MayGrant()+" RETURNING token", []any{claim.TTL.Milliseconds(), claim.Names, claim.IDs, db.Fingerprint()}, &token)
	return token, err
}

func heartbeat(ctx context.Context, db sqlstore.Session, b sqlstore.Heartbeat) (int64, error) {
	return db.Exec(ctx, "UPDATE {claims} SET "+sqlstore.HeartbeatSet+
		" WHERE ctid = (SELECT ctid FROM {claims} WHERE "+sqlstore.HeartbeatWhere+" FOR UPDATE SKIP LOCKED)"+notSynced, b.Args()...)
}

// holders is the WHERE clause for those of claims that hold their locks. Its parameters are their
// names and their IDs.
func holders(claims sqlstore.Claims, also string) string {
	return rowsOf(claims, "claim_id IN (?) AND "+isLive+also) + " AND " + knownFormat
}

// rowsOf is a WHERE clause for the rows that are not locked and have not changed since the statement
// began. A row that has changed has another ctid. Its first parameter is the names.
func rowsOf(claims sqlstore.Claims, condition string) string {
	rows := "(SELECT ctid FROM {locks} WHERE name IN (?) AND " + condition + " FOR UPDATE SKIP LOCKED)"
	if len(claims.Names) == 1 {
		return " WHERE ctid = " + rows
	}
	return " WHERE ctid = ANY (ARRAY" + rows + ")"
}
