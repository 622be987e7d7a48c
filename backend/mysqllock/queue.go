package mysqllock

import (
	"context"
	"strconv"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

// The scripts select aggregates, which have a row even if nothing matches, so that no variable keeps an
// earlier value. The statement that locks has no subquery: under MariaDB's innodb_snapshot_isolation,
// it would then fail if the row changed while it waited.
const heldExclusively = " FROM {locks} WHERE name = ? AND mode = 'exclusive' AND expires > UTC_TIMESTAMP(6)"

// Join implements sqlstore.FastPaths.
func (s *fastPaths) Join(ctx context.Context, db sqlstore.Session, req driver.Request, first *sqlstore.SignalChange) (joined *sqlstore.Holder, err error) {
	var holder sqlstore.Holder
	var script []sqlstore.Statement
	blocker, args := "NULL", []any{req.Name, req.ID}
	if first != nil {
		script = append(script, s.Change(*first))
		blocker, args = "(SELECT "+db.BlockerColumn()+" FROM {claims} own WHERE own.claim_id = ?)", []any{req.ID, req.Name, req.ID}
	}
	result := "SELECT " + db.HolderColumns() + ", " + blocker + " FROM {locks} WHERE name = ? AND claim_id <> ? AND @dibs_place > 0"
	dest := append(holder.Dest(), &holder.Blocker)
	if s.script.Load() == nil {
		result = onPrimary(result, len(dest))
	}
	err = db.Script(ctx, append(script,
		sqlstore.Statement{Query: lock("count(*) INTO @dibs_found"+heldExclusively+" AND claim_id <> ?", sqlstore.LockWait), Args: []any{req.Name, req.ID}},
		sqlstore.Statement{
			Query: "SELECT IF(@dibs_found AND " + usable + " AND NOT EXISTS (SELECT 1 FROM {records} WHERE name = ?) AND NOT EXISTS (SELECT 1 FROM {claims} WHERE claim_id = ?), " +
				"COALESCE(max(place), 0) + 1, 0) INTO @dibs_place FROM {claims} WHERE name = ?",
			Args: []any{sqlstore.TombstonePrefix + req.ID, req.ID, req.Name},
		},
		sqlstore.Statement{
			Query: "INSERT INTO {claims} (claim_id, name, mode, host, pid, label, since, expires, permits, stamp, place) " +
				"SELECT ?, ?, ?, ?, ?, ?, UTC_TIMESTAMP(6), " + deadline + ", ?, ?, @dibs_place FROM DUAL WHERE @dibs_place > 0",
			Args: []any{req.ID, req.Name, string(req.Mode), req.Owner.Host, req.Owner.PID, req.Owner.Label, req.PlaceTTL().Microseconds(), req.Limit, req.Sent},
		},
		sqlstore.Statement{Query: "UPDATE {locks} SET claims = claims + 1 WHERE name = ? AND @dibs_place > 0", Args: []any{req.Name}},
	), sqlstore.Statement{
		Query: result, Args: args, Dest: dest, Visit: func() { joined = &holder },
	})
	return joined, err
}

// HandOff implements sqlstore.FastPaths.
func (*fastPaths) HandOff(ctx context.Context, db sqlstore.Session, holder driver.Request, change *sqlstore.SignalChange) (successor *sqlstore.Successor, err error) {
	var next sqlstore.Successor
	var after []sqlstore.Statement
	if change != nil {
		receipt := "GET_LOCK(" + signalLock("CONCAT(@dibs_id, @dibs_sent)") + ", 0)"
		after = append(after, sqlstore.Statement{Query: "DO 0" + takes(change.Take) + ", IF(@dibs_id IS NULL, 0, CONCAT_WS(',', " + receipt + releases(change.Release) + "))"})
	}
	err = db.Script(ctx, []sqlstore.Statement{
		{
			Query: lock("max("+nextToken+"), max(claims) INTO @dibs_token, @dibs_claims"+heldExclusively+" AND claim_id = ?", sqlstore.LockWait),
			Args:  []any{holder.Name, holder.ID},
		},
		{
			Query: "SELECT max(claim_id), max(host), max(pid), max(label), max(expires), max(stamp) INTO @dibs_id, @dibs_host, @dibs_pid, @dibs_label, @dibs_expires, @dibs_sent" +
				" FROM {claims} WHERE claim_id = (SELECT claim_id FROM {claims} WHERE name = ? AND place > 0 ORDER BY place LIMIT 1) AND claim_id <> ?" +
				" AND mode = 'exclusive' AND expires > UTC_TIMESTAMP(6) AND @dibs_token IS NOT NULL AND " + usable + " AND " + db.MayGrant() + " FOR UPDATE",
			Args: []any{holder.Name, holder.ID, db.Fingerprint()},
		},
		{Query: "DELETE FROM {claims} WHERE claim_id = @dibs_id"},
		{
			Query: "UPDATE {locks} SET claim_id = @dibs_id, host = @dibs_host, pid = @dibs_pid, label = @dibs_label, since = UTC_TIMESTAMP(6), " +
				"expires = @dibs_expires, token = @dibs_token, claims = GREATEST(claims - 1, 0) WHERE name = ? AND @dibs_id IS NOT NULL",
			Args: []any{holder.Name},
		},
		{ // within the transaction, which a proxy keeps on the primary
			Query: "SELECT @dibs_id, @dibs_token DIV " + strconv.Itoa(sqlstore.TokenUnit) + ", @dibs_sent, @dibs_claims - 1 FROM DUAL WHERE @dibs_id IS NOT NULL",
			Dest:  []any{&next.ID, &next.Token, &next.Sent, &next.Behind}, Visit: func() { successor = &next },
		},
	}, after...)
	return successor, err
}
