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
		checkDurability(ctx, db), checkReplication(ctx, db), db.CheckClock(ctx), s.checkListen(ctx, db),
		s.locator.checkSchemas(ctx, db), checkAccess(ctx, db), checkEncoding(ctx, db),
	}
}

func checkDurability(ctx context.Context, db sqlstore.Session) driver.Finding {
	const check = "durability"
	var noFsync bool
	var commit, unlogged string
	err := db.Get(ctx, `SELECT `+fsyncOff+`, current_setting('synchronous_commit'), coalesce(min(relname::text), '') FROM pg_class
		WHERE relpersistence <> 'p' AND `+isOurs,
		nil, &noFsync, &commit, &unlogged)
	switch {
	case err != nil:
		return sqlstore.Unchecked(check, err)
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
	const check = "replication"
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
		return sqlstore.Unchecked(check, err)
	case s.count() == 0:
		return driver.Finding{Check: check, Verdict: driver.OK, Detail: "no standby is connected"}
	case s.count() <= awaited:
		return driver.Finding{Check: check, Verdict: driver.OK, Detail: "every standby is synchronous, so a failover loses nothing"}
	}
	finding := driver.Finding{
		Check: check, Verdict: driver.Warning,
		Detail: fmt.Sprintf("%d of %d standbys may lack a commit: a failover can lose a recent ticket or result of Once, and new locks wait for the recovery", s.count()-awaited, s.count()),
		Cure:   "have commits wait for every standby that may be promoted, as with synchronous_standby_names = 'FIRST 2 (a, b)' and synchronous_commit = on",
	}
	if s.Measurable < len(s.Connected) {
		finding.Cure += "; or give each a replication slot, or this role pg_monitor, so that tickets and results wait a moment for them"
	}
	return finding
}

// checkSchemas looks for lock tables that the search path could lead another client to.
func (l locator) checkSchemas(ctx context.Context, db sqlstore.Session) driver.Finding {
	const check = "schema"
	s, err := l.readCatalog(ctx, db)
	if err != nil {
		return sqlstore.Unchecked(check, err)
	}
	used, _ := s.used()
	own := cmp.Or(l.tables.Schema, used.schema)
	var others []string
	for _, seen := range s.tableSets {
		if seen.schema != own {
			others = append(others, strconv.Quote(seen.schema))
		}
	}
	finding := driver.Finding{Check: check, Verdict: driver.OK, Detail: fmt.Sprintf("the lock tables are in the schema %q", own)}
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
	const check = "access"
	var schema, filtered string
	roles, err := webRoles(ctx, db)
	if err == nil {
		err = db.Get(ctx, `SELECT min(relnamespace::regnamespace::text), coalesce(min(relname::text) FILTER (WHERE row_security_active(oid)), '')
			FROM pg_class WHERE `+isOurs, nil, &schema, &filtered)
	}
	switch {
	case err != nil:
		return sqlstore.Unchecked(check, err)
	case roles != "":
		return driver.Finding{
			Check: check, Verdict: driver.Warning,
			Detail: "the lock tables are open to " + roles + ": if Supabase serves the schema " + schema + " over HTTP, anyone can take or delete a lock (G1) and read the results of Once",
			Cure:   db.Expand("REVOKE ALL ON {locks}, {claims}, {records}, {meta} FROM ") + roles,
		}
	case filtered != "":
		return driver.Finding{
			Check: check, Verdict: driver.Warning,
			Detail: "row-level security applies to this role on " + filtered + ": a row that it hides can admit a second holder (G1) or a second run of Once",
			Cure:   "connect as the tables' owner, or as a role with BYPASSRLS",
		}
	}
	return driver.Finding{Check: check, Verdict: driver.OK, Detail: "this role sees every row, and no web role sees any"}
}

func checkEncoding(ctx context.Context, db sqlstore.Session) driver.Finding {
	const check = "encoding"
	var client, server string
	switch err := db.Get(ctx, "SELECT current_setting('client_encoding'), current_setting('server_encoding')", nil, &client, &server); {
	case err != nil:
		return sqlstore.Unchecked(check, err)
	case client == server || client == "SQL_ASCII" || server == "SQL_ASCII":
		return driver.Finding{Check: check, Verdict: driver.OK, Detail: "names are stored as they are sent"}
	}
	return driver.Finding{
		Check: check, Verdict: driver.Warning,
		Detail: fmt.Sprintf("names are converted from %s to %s, so one that is not ASCII is another lock to a client with another client_encoding (G1)", client, server),
		Cure:   "give all clients the same client_encoding",
	}
}

func (s *server) checkListen(ctx context.Context, db sqlstore.Session) driver.Finding {
	const check = "notifications"
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	err := s.signalSelf(ctx, db)
	switch {
	case err == nil:
		return driver.Finding{Check: check, Verdict: driver.OK, Detail: "waiters are woken by LISTEN and NOTIFY"}
	case errors.Is(err, errors.ErrUnsupported):
		return driver.Finding{
			Check: check, Verdict: driver.Warning,
			Detail: "a pooler, or a driver other than pgx, rules out LISTEN: waiters poll, which is as safe but adds up to 100 ms to a hand-off",
			Cure:   "for faster hand-offs, connect to the server directly, with pgx",
		}
	}
	return driver.Finding{
		Check: check, Verdict: driver.Warning,
		Detail: fmt.Sprintf("a notification did not arrive, so a hand-off can take a second: %v", err),
		Cure:   "allow each client one connection beyond its pool, with LISTEN",
	}
}
