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

	freshSnapshots = "current_setting('transaction_isolation') = 'read committed'"

	// noWait has the statement fail if it meets a locked row.
	noWait = "(SELECT set_config('lock_timeout', '1ms', true)) <> ''"

	// notSynced lets the statement's commit return before it is on disk.
	notSynced = " AND (SELECT set_config('synchronous_commit', 'off', true)) = 'off'"

	// A release that hands nothing on need not be durable: if a crash loses it, the
	// lock is merely taken until its TTL ends. maxDelay bounds that.
	maxDelay = 30 * time.Second
)

// The tokens' clock is now(), which has one value for all statements of a transaction.
var nextToken, clockToken = sqlstore.TokenSQL("(date_part('epoch', now()) * 1000000)::bigint")

const vacate = "UPDATE {locks} SET claim_id = '', mode = '', host = '', pid = 0, label = '', since = statement_timestamp(), expires = statement_timestamp()"

// mayTake is the condition on the floor, the tombstones and the incarnation, and its parameters.
func mayTake(db sqlstore.Session, claims sqlstore.Claims) (string, []any) {
	tombstones := make([]string, len(claims.IDs))
	for i, id := range claims.IDs {
		tombstones[i] = sqlstore.TombstonePrefix + id
	}
	return "(SELECT token_floor FROM {meta} WHERE id = 1 AND format = 1) < " + clockToken +
		" AND NOT EXISTS (SELECT FROM {records} WHERE name IN (?)) AND " + db.MayGrant(), []any{tombstones, db.Fingerprint()}
}

// take is the statement that takes idle rows. It sees the floor, the tombstones and the row in one
// snapshot, since rowsOf never reaches a row that was made or changed later.
func take(db sqlstore.Session, claims sqlstore.Claims, taken, token *int64) sqlstore.Statement {
	allowed, given := mayTake(db, claims)
	return sqlstore.Statement{
		Query: "UPDATE {locks} SET claim_id = (?)[array_position(?, name)], mode = 'exclusive', host = ?, pid = ?, label = ?, " +
			"since = statement_timestamp(), expires = " + deadline + ", token = " + clockToken +
			rowsOf(claims, "claims = 0 AND NOT "+isLive+" AND token < "+clockToken) + " AND " + allowed + " RETURNING token",
		Args: append([]any{claims.IDs, claims.Names, claims.Owner.Host, claims.Owner.PID, claims.Owner.Label, claims.TTL.Milliseconds(), claims.Names}, given...),
		Dest: []any{token}, Visit: func() { *taken++ },
	}
}

// TakeIdle implements sqlstore.FastPaths.
func (*server) TakeIdle(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (taken, token int64, err error) {
	err = db.Send(ctx, take(db, claims, &taken, &token))
	return taken, token, err
}

const absent = " FROM unnest(?) AS wanted (name) WHERE (SELECT true FROM {locks} WHERE name = wanted.name) IS NULL AND " + knownFormat + " AND " + noWait

// TakeNew implements sqlstore.FastPaths. A row may have come and gone since the snapshot of an insert,
// so the floor and the tombstones have to be read after it. An empty row need not wait for the disk.
func (s *server) TakeNew(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (taken, token int64, anyNew bool, err error) {
	if len(claims.Names) == 1 && s.readCommitted.Load() {
		if sent, err := s.pipeline(ctx, db, insertHolder(db, claims, &taken, &token)); sent {
			return taken, token, taken > 0, err
		}
	}
	insert := sqlstore.Statement{
		Query: "WITH made AS (INSERT INTO {locks} (name) SELECT name" + absent + notSynced + " ON CONFLICT DO NOTHING RETURNING true) SELECT true FROM made LIMIT 1",
		Args:  []any{claims.Names}, Dest: []any{&anyNew}, Visit: func() {},
	}
	taking := take(db, claims, &taken, &token)
	if s.mayPipeline(ctx, db, []sqlstore.Statement{{Query: begin}, insert, {Query: commit}, taking}) {
		err = db.Script(ctx, []sqlstore.Statement{insert}, taking)
	} else if err = db.Send(ctx, insert); anyNew && err == nil {
		err = db.Send(ctx, taking)
	}
	return taken, token, anyNew, err
}

// insertHolder makes the row of a single claim, and vacates it again if it may not be taken. The
// statements have to be one transaction, in which the second has a snapshot of its own.
func insertHolder(db sqlstore.Session, claim sqlstore.Claims, taken, token *int64) []sqlstore.Statement {
	allowed, given := mayTake(db, claim)
	return []sqlstore.Statement{{
		Query: "INSERT INTO {locks} (name, claim_id, mode, host, pid, label, since, expires, token) SELECT name, ?, 'exclusive', ?, ?, ?, statement_timestamp(), " +
			deadline + ", " + clockToken + absent + " AND " + freshSnapshots + " ON CONFLICT DO NOTHING RETURNING token",
		Args: []any{claim.IDs[0], claim.Owner.Host, claim.Owner.PID, claim.Owner.Label, claim.TTL.Milliseconds(), claim.Names},
		Dest: []any{token}, Visit: func() { *taken++ },
	}, {
		Query: vacate + " WHERE name = ? AND claim_id = ? AND token = " + clockToken + " AND (" + allowed + ") IS NOT true RETURNING token",
		Args:  append([]any{claim.Names[0], claim.IDs[0]}, given...), Visit: func() { *taken-- },
	}}
}

// Free implements sqlstore.FastPaths.
func (*server) Free(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (freed int64, live []string, err error) {
	query := vacate + holders(claims, " AND claims = 0")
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
