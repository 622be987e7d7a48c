package pglock

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

func (s *server) diagnose(ctx context.Context, db sqlstore.Session) []driver.Finding {
	var readOnly bool
	if err := db.Get(ctx, "SELECT current_setting('transaction_read_only')::boolean", nil, &readOnly); readOnly || err != nil {
		return []driver.Finding{sqlstore.NotWritable(err), db.CheckClock(ctx)}
	}
	return []driver.Finding{
		checkDurability(ctx, db).Named("durability"), checkReplication(ctx, db).Named("replication"), db.CheckClock(ctx),
		s.checkListen(ctx, db).Named("notifications"), s.locator.checkSchemas(ctx, db).Named("schema"),
		checkAccess(ctx, db).Named("access"), checkEncoding(ctx, db).Named("encoding"),
	}
}

func checkDurability(ctx context.Context, db sqlstore.Session) driver.Finding {
	var noFsync bool
	var commit, unlogged string
	err := db.Get(ctx, `SELECT `+fsyncOff+`, current_setting('synchronous_commit'), coalesce(min(relname::text), '') FROM pg_class
		WHERE relpersistence <> 'p' AND `+isOurs,
		nil, &noFsync, &commit, &unlogged)
	switch {
	case err != nil:
		return driver.CannotRead("the durability settings", err)
	case unlogged != "":
		return sqlstore.NotDurable("the table "+unlogged+" is unlogged", "ALTER TABLE "+unlogged+" SET LOGGED")
	case noFsync:
		return sqlstore.NotDurable("fsync is off", "set fsync = on")
	case commit == "off":
		return sqlstore.NotDurable("synchronous_commit is off", "set synchronous_commit = on for this role, or add it to the URL")
	}
	return sqlstore.Durable
}

func checkReplication(ctx context.Context, db sqlstore.Session) driver.Finding {
	var s standbys
	var text []byte
	var commit string
	err := db.Read(ctx, "SELECT current_setting('synchronous_commit'), "+standbysColumn, nil, []any{&commit, &text}, func() {})
	if err == nil {
		err = json.Unmarshal(text, &s)
	}
	awaited, _ := s.awaited()
	if commit == "off" || commit == "local" {
		awaited = 0
	}
	switch {
	case err != nil:
		return driver.CannotRead("the replication state", err)
	case s.count() == 0:
		return driver.Passf("no standby is connected")
	case s.count() <= awaited:
		return driver.Passf("every standby is synchronous, so a failover loses nothing")
	}
	cure := "have commits wait for every standby that may be promoted, as with synchronous_standby_names = 'FIRST 2 (a, b)' and synchronous_commit = on"
	if s.Measurable < len(s.Connected) {
		cure += "; or give each a replication slot, or this role pg_monitor, so that tickets and results wait a moment for them"
	}
	return driver.Warn(fmt.Sprintf("%d of %d standbys may lack a commit: a failover can lose a recent ticket or result of Once, and new locks wait for the recovery",
		s.count()-awaited, s.count()), cure)
}

// checkSchemas looks for lock tables that the search path could lead another client to.
func (l locator) checkSchemas(ctx context.Context, db sqlstore.Session) driver.Finding {
	s, err := l.readCatalog(ctx, db)
	if err != nil {
		return driver.CannotRead("the catalog", err)
	}
	used, _ := s.used()
	own := cmp.Or(l.tables.Schema, used.schema)
	var others []string
	for _, seen := range s.tableSets {
		if seen.schema != own {
			others = append(others, strconv.Quote(seen.schema))
		}
	}
	finding := driver.Passf("the lock tables are in the schema %q", own)
	if len(others) > 0 {
		finding.Detail += fmt.Sprintf(", and exclude nobody who uses those in %s", strings.Join(others, ", "))
	}
	if len(others) > 0 && l.tables.Schema == "" {
		finding.Verdict = driver.Warning
		finding.Cure = fmt.Sprintf("say which are meant: give all clients that share locks one table, as in table=%s.%s", own, l.tables.Bare)
	}
	return finding
}

func checkAccess(ctx context.Context, db sqlstore.Session) driver.Finding {
	var schema, filtered string
	roles, err := webRoles(ctx, db)
	if err == nil {
		err = db.Get(ctx, `SELECT min(relnamespace::regnamespace::text), coalesce(min(relname::text) FILTER (WHERE row_security_active(oid)), '')
			FROM pg_class WHERE `+isOurs, nil, &schema, &filtered)
	}
	switch {
	case err != nil:
		return driver.CannotRead("who may use the tables", err)
	case roles != "":
		return driver.Warn("the lock tables are open to "+roles+": if Supabase serves the schema "+schema+" over HTTP, anyone can take or delete a lock, and read the results of Once",
			db.Expand("REVOKE ALL ON {locks}, {claims}, {records}, {meta} FROM ")+roles)
	case filtered != "":
		return driver.Warn("row-level security applies to this role on "+filtered+": if it hides a row, two clients can hold a lock, or Once can run twice",
			"connect as the tables' owner, or as a role with BYPASSRLS")
	}
	return driver.Passf("this role sees every row, and no web role sees any")
}

func checkEncoding(ctx context.Context, db sqlstore.Session) driver.Finding {
	var client, server string
	switch err := db.Get(ctx, "SELECT current_setting('client_encoding'), current_setting('server_encoding')", nil, &client, &server); {
	case err != nil:
		return driver.CannotRead("the encodings", err)
	case client == server || client == "SQL_ASCII" || server == "SQL_ASCII":
		return driver.Passf("names are stored as they are sent")
	}
	return driver.Warn(fmt.Sprintf("names are converted from %s to %s, so two clients that differ in client_encoding can both hold a name that is not ASCII", client, server),
		"give all clients the same client_encoding")
}

func (s *server) checkListen(ctx context.Context, db sqlstore.Session) driver.Finding {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	err := s.signalSelf(ctx, db)
	switch {
	case err == nil:
		return driver.Passf("waiters are woken by LISTEN and NOTIFY")
	case errors.Is(err, errors.ErrUnsupported):
		return driver.Warn("a pooler, or a driver other than pgx, rules out LISTEN: waiters poll, which is as safe but adds up to 100 ms to a hand-off",
			"for faster hand-offs, connect to the server directly, with pgx")
	}
	return driver.Warn(fmt.Sprintf("a notification did not arrive, so a hand-off can take a second: %v", err),
		"allow each client one connection beyond its pool, with LISTEN")
}
