package mysqllock

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

// A row that another block has locked is free again in a moment, and to wait at the
// server would be to wait for whole seconds.
const (
	blockTries = 8
	blockPause = 200 * time.Microsecond
)

// block is a transaction that MariaDB runs by itself, in one round trip. variables declares what
// body needs. If body sets v_found, the block returns the selection result.
func block(variables, body, result string) string {
	return "BEGIN NOT ATOMIC DECLARE v_found BIGINT; " + variables +
		" DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;" +
		" DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK" + end + "; RESIGNAL; END;" +
		" SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION; " + body +
		" COMMIT" + end + "; SELECT " + result + " WHERE v_found IS NOT NULL; END"
}

// probeBlocks finds out whether MariaDB's blocks work: not in Oracle mode, or through every proxy.
func (s *fastPaths) probeBlocks(ctx context.Context, db sqlstore.Session) error {
	var works bool
	err := runBlock(ctx, db, block("", noWait+"SELECT 1 INTO v_found;", "v_found FROM DUAL"), nil, []any{&works}, func() {})
	if _, refused := errors.AsType[*mysql.MySQLError](err); refused {
		return nil
	}
	s.blocks.Store(works && err == nil)
	return err
}

func runBlock(ctx context.Context, db sqlstore.Session, text string, args, dest []any, found func()) error {
	return db.On(ctx, func(conn *sql.Conn) (err error) {
		for try := 1; ; try++ {
			err = db.With(conn).Each(ctx, text, args, dest, found)
			if try == blockTries || !errors.Is(err, &mysql.MySQLError{Number: lockTimeout}) {
				break
			}
			time.Sleep(blockPause)
		}
		if err != nil { // a block that is killed skips its handler
			if _, failed := conn.ExecContext(ctx, "ROLLBACK"+end); failed != nil {
				sqlstore.Discard(conn)
			}
		}
		return err
	})
}

// lockHolder begins a statement that locks the row of a live exclusive holder.
const lockHolder = " FROM {locks} WHERE name = ? AND mode = 'exclusive' AND expires > UTC_TIMESTAMP(6) AND "

// Join implements sqlstore.FastPaths.
func (s *fastPaths) Join(ctx context.Context, db sqlstore.Session, req driver.Request) (joined *sqlstore.Holder, err error) {
	if !s.blocks.Load() {
		return nil, nil
	}
	var holder sqlstore.Holder
	err = runBlock(ctx, db, block("DECLARE v_held BOOL;", noWait+"SELECT true INTO v_held"+lockHolder+`claim_id <> ? FOR UPDATE;
		SELECT COALESCE((SELECT max(place) FROM {claims} WHERE name = ?), 0) + 1 INTO v_found FROM DUAL WHERE v_held AND `+usable+`
			AND NOT EXISTS (SELECT 1 FROM {records} WHERE name = ?) AND NOT EXISTS (SELECT 1 FROM {claims} WHERE claim_id = ?);
		IF v_found THEN
			`+noWait+`INSERT INTO {claims} (claim_id, name, mode, host, pid, label, since, expires, permits, stamp, place)
				VALUES (?, ?, ?, ?, ?, ?, UTC_TIMESTAMP(6), `+deadline+`, ?, ?, v_found);
			UPDATE {locks} SET claims = claims + 1 WHERE name = ?;
		END IF;`, db.HolderColumns()+" FROM (SELECT * FROM {locks} WHERE name = ?) AS held"),
		[]any{
			req.Name, req.ID, req.Name, sqlstore.TombstonePrefix + req.ID, req.ID,
			req.ID, req.Name, string(req.Mode), req.Owner.Host, req.Owner.PID, req.Owner.Label, req.PlaceTTL().Microseconds(), req.Limit, req.Sent,
			req.Name, req.Name,
		}, holder.Dest(), func() { joined = &holder })
	return joined, err
}

func handOffBlock(mayGrant string) string {
	return block("DECLARE v_id VARBINARY(32); DECLARE v_host, v_label VARBINARY(255); DECLARE v_token, v_claims, v_pid BIGINT; DECLARE v_expires DATETIME(6);",
		noWait+"SELECT token, GREATEST(claims - 1, 0) INTO v_token, v_claims"+lockHolder+`claim_id = ? FOR UPDATE;
	SELECT claim_id, `+nextToken+` INTO v_id, v_token
		FROM {claims} WHERE name = ? AND place > 0 AND v_token IS NOT NULL AND `+usable+` AND `+mayGrant+` ORDER BY place LIMIT 1;
	`+noWait+`SELECT host, pid, label, expires, stamp INTO v_host, v_pid, v_label, v_expires, v_found FROM {claims}
		WHERE claim_id = v_id AND claim_id <> ? AND mode = 'exclusive' AND expires > UTC_TIMESTAMP(6) FOR UPDATE;
	IF v_found IS NOT NULL THEN
		DELETE FROM {claims} WHERE claim_id = v_id;
		UPDATE {locks} SET claim_id = v_id, host = v_host, pid = v_pid, label = v_label, since = UTC_TIMESTAMP(6),
			expires = v_expires, token = v_token, claims = v_claims WHERE name = ?;
	END IF;`, "v_id, v_token DIV "+strconv.Itoa(sqlstore.TokenUnit)+", v_found, v_claims FROM DUAL")
}

// HandOff implements sqlstore.FastPaths. Other clients poll for their hand-offs.
func (s *fastPaths) HandOff(ctx context.Context, db sqlstore.Session, holder driver.Request) (successor *sqlstore.Successor, err error) {
	if !s.blocks.Load() {
		return nil, nil
	}
	var next sqlstore.Successor
	err = runBlock(ctx, db, handOffBlock(db.MayGrant()), []any{holder.Name, holder.ID, holder.Name, db.Fingerprint(), holder.ID, holder.Name},
		[]any{&next.ID, &next.Token, &next.Sent, &next.Behind}, func() { successor = &next })
	return successor, err
}
