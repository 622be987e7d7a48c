package mysqllock

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

const (
	deadline = "UTC_TIMESTAMP(6) + INTERVAL ? MICROSECOND"
	usable   = "(SELECT format FROM {meta} WHERE id = 1) = 1 AND " + writable

	// noWait has MariaDB fail a statement that meets a locked row.
	noWait = "/*M!100300 SET STATEMENT innodb_lock_wait_timeout = 0 FOR */ "
)

var nextToken, clockToken = sqlstore.TokenSQL("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))")

// update begins an UPDATE of the rows with these keys, which fails if one is locked. MySQL has
// NOWAIT only for a SELECT, so the UPDATE joins one, whose LIMIT makes it run first.
func update(table, key string, keys []string) string {
	return noWait + "UPDATE /*!80001 (SELECT " + key + " AS locked FROM " + table + byKey + " WHERE " + key + " IN (" + literals(keys) + ") " +
		"LIMIT 1000 FOR UPDATE NOWAIT) AS locking STRAIGHT_JOIN */ " + table + " target" + byKey + " /*!80001 ON " + key + " = locked */ SET "
}

// hasNoTombstone is the condition that a claim has no tombstone. Since it depends on the
// row and locks, it is checked late, and sees all that is committed by then.
func hasNoTombstone(id string) string {
	return "(SELECT 1 FROM {records} r WHERE r.name = CONCAT(" + literal(sqlstore.TombstonePrefix) + ", " + id + ") LOCK IN SHARE MODE) IS NULL"
}

// fastPaths implements sqlstore.FastPaths.
type fastPaths struct {
	script  atomic.Pointer[scriptForm] // nil if statements have to go one by one
	mariaDB atomic.Bool
}

func termsOf(claims sqlstore.Claims) []any {
	return []any{claims.Owner.Host, claims.Owner.PID, claims.Owner.Label, claims.TTL.Microseconds()}
}

// TakeIdle need not read the floor, since a row's token is above the floor that the row began
// with. LAST_INSERT_ID puts the new token in the reply.
func (*fastPaths) TakeIdle(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (taken, token int64, err error) {
	names := literals(claims.Names)
	id := "ELT(FIELD(target.name, " + names + "), " + literals(claims.IDs) + ")"
	return exec(ctx, db, update("{locks}", "name", claims.Names)+"claim_id = "+id+", mode = 'exclusive', host = ?, pid = ?, label = ?, "+
		"since = UTC_TIMESTAMP(6), expires = "+deadline+", token = LAST_INSERT_ID("+clockToken+") WHERE name IN ("+names+") "+
		"AND claims = 0 AND expires <= UTC_TIMESTAMP(6) AND token > 0 AND token < "+clockToken+" AND "+usable+" AND "+hasNoTombstone(id)+" AND "+db.MayGrant(),
		append(termsOf(claims), db.Fingerprint())...)
}

// TakeNew has a shared lock keep the floor from rising until the rows are there.
func (s *fastPaths) TakeNew(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (taken, token int64, anyNew bool, err error) {
	name, id, wanted := literal(claims.Names[0]), literal(claims.IDs[0]), ""
	if len(claims.Names) > 1 { // a table of one row would take a fifth of the statement's time
		wanted = ", (SELECT " + name + " AS name, " + id + " AS claim_id"
		for i := 1; i < len(claims.Names); i++ {
			wanted += " UNION ALL SELECT " + literal(claims.Names[i]) + ", " + literal(claims.IDs[i])
		}
		name, id, wanted = "wanted.name", "wanted.claim_id", wanted+") AS wanted"
	}
	insert := noWait + "INSERT IGNORE INTO {locks} (name, claim_id, mode, host, pid, label, since, expires, token) " +
		"SELECT " + name + ", " + id + ", 'exclusive', ?, ?, ?, UTC_TIMESTAMP(6), " + deadline + ", LAST_INSERT_ID(" + clockToken + ") FROM {meta}" + wanted +
		" WHERE id = 1 AND format = 1 AND token_floor < " + clockToken + " AND " + writable + " AND " + hasNoTombstone(id) + " AND " + db.MayGrant()
	if !s.mariaDB.Load() {
		// MySQL cannot keep an INSERT from waiting for a locked row, and meanwhile its own locks would hold
		// up other names (G10). A look within the INSERT would lock the gaps, and concurrent ones would deadlock.
		look := "SELECT EXISTS (SELECT 1 FROM {locks} WHERE name IN (" + literals(claims.Names) + ")) INTO @dibs_found FROM DUAL FOR UPDATE"
		insert += " AND NOT @dibs_found"
		if form := s.script.Load(); form != nil && form.before == "" {
			insert = "DO 0; " + look + "; " + insert // a proxy must not take it for a SELECT
		} else if _, err := db.Exec(ctx, look); err != nil {
			return 0, 0, false, err
		}
	}
	taken, token, err = exec(ctx, db, insert+" LOCK IN SHARE MODE", append(termsOf(claims), db.Fingerprint())...)
	return taken, token, taken > 0, err
}

// Free reads the rows first if there are several claims, since a count would not say which were
// missing.
func (*fastPaths) Free(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (freed int64, live []string, err error) {
	if len(claims.IDs) > 1 {
		var name, id string
		seen := sqlstore.Claims{}
		query := "SELECT name, claim_id FROM {locks} WHERE name IN (" + literals(claims.Names) + ") AND claims = 0 AND expires > UTC_TIMESTAMP(6)"
		if err := db.Read(ctx, query, nil, []any{&name, &id}, func() {
			if slices.Contains(claims.IDs, id) {
				seen.Names, seen.IDs = append(seen.Names, name), append(seen.IDs, id)
			}
		}); err != nil || len(seen.IDs) == 0 {
			return 0, nil, err
		}
		claims, live = seen, seen.IDs
	}
	freed, err = db.Exec(ctx, updateHolders(claims, "claim_id = "+empty+", mode = "+empty+", host = "+empty+", pid = 0, label = "+empty+", "+
		"since = UTC_TIMESTAMP(6), expires = UTC_TIMESTAMP(6)")+" AND claims = 0")
	if freed > 0 {
		live = claims.IDs
	}
	return freed, live, err
}

const extension = "expires = GREATEST(expires, " + deadline + ")"

func (*fastPaths) Extend(ctx context.Context, db sqlstore.Session, claims sqlstore.Claims) (int64, error) {
	return db.Exec(ctx, updateHolders(claims, extension), claims.TTL.Microseconds())
}

func (*fastPaths) Confirm(ctx context.Context, db sqlstore.Session, claim sqlstore.Claims) (int64, error) {
	extended, token, err := exec(ctx, db, updateHolders(claim, extension+", token = LAST_INSERT_ID(token)")+" AND "+db.MayGrant(), claim.TTL.Microseconds(), db.Fingerprint())
	return extended * token, err
}

// updateHolders is an UPDATE of those of claims that hold their locks.
func updateHolders(claims sqlstore.Claims, assignments string) string {
	return update("{locks}", "name", claims.Names) + assignments +
		" WHERE name IN (" + literals(claims.Names) + ") AND claim_id IN (" + literals(claims.IDs) + ") AND expires > UTC_TIMESTAMP(6) AND " + usable
}

func (*fastPaths) Heartbeat(ctx context.Context, db sqlstore.Session, b sqlstore.Heartbeat) (int64, error) {
	return db.Exec(ctx, update("{claims}", "claim_id", []string{b.ID})+sqlstore.HeartbeatSet+" WHERE "+sqlstore.HeartbeatWhere, b.Args()...)
}

func exec(ctx context.Context, db sqlstore.Session, query string, args ...any) (affected, lastInsertID int64, err error) {
	result, err := db.Result(ctx, query, args...)
	if err != nil {
		return 0, 0, err
	}
	if affected, err = result.RowsAffected(); err == nil {
		lastInsertID, err = result.LastInsertId()
	}
	return affected, lastInsertID, err
}
