package pglock

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

const (
	list        = "?::text[]"
	deadline    = "statement_timestamp() + ? * interval '1 millisecond'"
	knownFormat = "(SELECT format FROM {meta} WHERE id = 1) = 1"
	isLive      = "expires > statement_timestamp()"

	vacate = "UPDATE {locks} SET claim_id = '', mode = '', host = '', pid = 0, label = '', since = statement_timestamp(), expires = statement_timestamp()"

	noWait = "1ms"

	// notSynced lets the statement's commit return before it is on disk.
	notSynced = " AND (SELECT set_config('synchronous_commit', 'off', true)) = 'off'"

	// A release that hands nothing on need not be durable: if a crash loses it, the
	// lock is merely taken until its TTL ends. maxDelay bounds that.
	maxDelay = 30 * time.Second
)

// The tokens' clock is now(), which has one value for all statements of a pipeline.
var nextToken, clockToken = sqlstore.TokenSQL("(date_part('epoch', now()) * 1000000)::bigint", "token")

// grant is the parts of the statements that grant claims.
type grant struct {
	id      string // of the claim on a row's name
	terms   []any  // the parameters of id, the owner and the deadline
	allowed string // the condition on the floor, the tombstones and the incarnation
	given   []any  // its parameters

	taken, token int64
}

func newGrant(db sqlstore.Session, claims sqlstore.Claims) *grant {
	t := &grant{id: "?", terms: []any{claims.IDs[0]}}
	if len(claims.IDs) > 1 {
		t.id, t.terms = "("+list+")[array_position("+list+", name)]", []any{array(claims.IDs), array(claims.Names)}
	}
	t.terms = append(t.terms, claims.Owner.Host, claims.Owner.PID, claims.Owner.Label, claims.TTL.Milliseconds())
	tombstones := make([]string, len(claims.IDs))
	for i, id := range claims.IDs {
		tombstones[i] = sqlstore.TombstonePrefix + id
	}
	isTombstone, tombstoneNames := among("name", tombstones)
	t.allowed = "(SELECT token_floor FROM {meta} WHERE id = 1 AND format = 1) < " + clockToken + " AND NOT EXISTS (SELECT FROM {records} WHERE " + isTombstone + ")"
	t.allowed, t.given = t.allowed+" AND "+db.MayGrant(), []any{tombstoneNames, db.Fingerprint()}
	return t
}

// counted makes a statement that adds each to t.taken for every row that it changes.
func (t *grant) counted(each int64, query string, args ...any) statement {
	return statement{query + " RETURNING token", args, []any{&t.token}, func() { t.taken += each }}
}

// idle is the statement that takes idle rows. It sees the floor, the tombstones and the row in one
// snapshot, since rowsOf never reaches a row that was made or changed later.
func (t *grant) idle(names []string) statement {
	where, named := rowsOf(names, "claims = 0 AND NOT "+isLive+" AND token < "+clockToken)
	return t.counted(1, "UPDATE {locks} SET claim_id = "+t.id+", mode = 'exclusive', host = ?, pid = ?, label = ?, "+
		"since = statement_timestamp(), expires = "+deadline+", token = "+clockToken+where+" AND "+t.allowed,
		slices.Concat(t.terms, []any{named}, t.given)...)
}

// TakeIdle implements sqlstore.FastPaths.
func (s *server) TakeIdle(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (taken, token int64, err error) {
	t := newGrant(db, claims)
	if err := s.run(ctx, db, claims, t.idle(claims.Names)); err != nil {
		return 0, 0, err
	}
	return t.taken, t.token, nil
}

// TakeNew implements sqlstore.FastPaths. A row may have come and gone since the snapshot
// of an insert, so the floor and the tombstones have to be read after it.
func (s *server) TakeNew(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (taken, token int64, err error) {
	isNamed, named := among("name", claims.Names)
	absent := "(SELECT ?::text)"
	if len(claims.Names) > 1 {
		absent = "unnest(" + list + ")"
	}
	absent = " FROM " + absent + " AS wanted (name) WHERE (SELECT true FROM {locks} WHERE name = wanted.name) IS NULL AND " + knownFormat

	if len(claims.Names) == 1 && s.pipelinesAfterLocking(named, claims.Owner) {
		t := newGrant(db, claims)
		if err := pipeline(ctx, db, noWait,
			t.counted(1, "INSERT INTO {locks} (name, claim_id, mode, host, pid, label, since, expires, token) SELECT name, "+t.id+
				", 'exclusive', ?, ?, ?, statement_timestamp(), "+deadline+", "+clockToken+absent+" AND "+freshSnapshots+" ON CONFLICT DO NOTHING",
				slices.Concat(t.terms, []any{named})...),
			t.counted(-1, vacate+" WHERE "+isNamed+" AND claim_id = ? AND token = "+clockToken+" AND ("+t.allowed+") IS NOT true",
				append([]any{named, claims.IDs[0]}, t.given...)...),
		); err != nil {
			return 0, 0, err
		}
		return t.taken, t.token, nil
	}

	// An empty row grants nothing, so it need not wait for the disk.
	made := false
	if err := s.run(ctx, db, claims, statement{
		"WITH made AS (INSERT INTO {locks} (name) SELECT name" + absent + notSynced + " AND (SELECT set_config('lock_timeout', '" + noWait + "', true)) <> '' " +
			"ON CONFLICT DO NOTHING RETURNING true) SELECT true FROM made LIMIT 1",
		[]any{named}, []any{&made}, func() {},
	}); err != nil || !made {
		return 0, 0, err
	}
	return s.TakeIdle(ctx, db, claims)
}

// Free implements sqlstore.FastPaths.
func (s *server) Free(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (freed int64, live []string, err error) {
	where, args := holders(claims, " AND claims = 0")
	if claims.TTL <= maxDelay {
		where += notSynced
	}
	var name string
	err = s.run(ctx, db, claims, statement{
		vacate + where + " RETURNING name",
		args, []any{&name}, func() {
			i, _ := slices.BinarySearch(claims.Names, name)
			live = append(live, claims.IDs[i])
		},
	})
	return int64(len(live)), live, err
}

const extension = "UPDATE {locks} SET expires = GREATEST(expires, " + deadline + ")"

// Extend implements sqlstore.FastPaths.
func (s *server) Extend(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (int64, error) {
	where, args := holders(claims, "")
	return db.Exec(ctx, extension+where, append([]any{claims.TTL.Milliseconds()}, args...)...)
}

// Confirm implements sqlstore.FastPaths.
func (s *server) Confirm(ctx context.Context, db sqlstore.Session, claim sqlstore.Claims) (token int64, err error) {
	where, args := holders(claim, "")
	err = db.Get(ctx, extension+where+" AND "+db.MayGrant()+" RETURNING token", slices.Concat([]any{claim.TTL.Milliseconds()}, args, []any{db.Fingerprint()}), &token)
	return token, err
}

func heartbeat(ctx context.Context, db sqlstore.Session, b sqlstore.Heartbeat) (int64, error) {
	return db.Exec(ctx, "UPDATE {claims} SET "+sqlstore.HeartbeatSet+
		" WHERE ctid = (SELECT ctid FROM {claims} WHERE "+sqlstore.HeartbeatWhere+" FOR UPDATE SKIP LOCKED)"+notSynced, b.Args()...)
}

// holders is the WHERE clause for those of claims that hold their locks.
func holders(claims sqlstore.Claims, also string) (where string, args []any) {
	isClaimed, ids := among("claim_id", claims.IDs)
	where, names := rowsOf(claims.Names, isClaimed+" AND "+isLive+also)
	return where + " AND " + knownFormat, []any{names, ids}
}

// rowsOf is a WHERE clause, and its first parameter, for the rows that are not locked and
// have not changed since the statement began. A row that has changed has another ctid.
func rowsOf(names []string, condition string) (where, arg string) {
	isNamed, arg := among("name", names)
	rows := "(SELECT ctid FROM {locks} WHERE " + isNamed + " AND " + condition + " FOR UPDATE SKIP LOCKED)"
	if len(names) == 1 {
		return " WHERE ctid = " + rows, arg
	}
	return " WHERE ctid = ANY (ARRAY" + rows + ")", arg
}

// among is the condition that a column has one of these values, and its parameter.
func among(column string, values []string) (condition, arg string) {
	if len(values) == 1 {
		return column + " = ?", values[0]
	}
	return column + " = ANY (" + list + ")", array(values)
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// array is a list parameter in the text form, which every driver can send.
func array(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = escaper.Replace(item)
	}
	return `{"` + strings.Join(quoted, `","`) + `"}`
}
