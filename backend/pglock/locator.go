package pglock

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/searchpath"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

// locator keeps the clients of a database in one set of tables (G11).
//
// A table name without a schema is looked up on the search path. By default that
// begins with the role's own schema, so two roles with the same URL can each get
// tables of their own, and both hold a name. A client that names its schema, or
// puts one first on its path, has chosen its store and is left to it.
//
// The schema is found once, on the path that package searchpath chooses, and then pinned.
type locator struct {
	tables     sqlstore.Tables
	configured searchpath.Configured
}

// tableSet is a schema that has lock tables of our name.
type tableSet struct {
	schema   string
	used     bool // the search path leads here
	readable bool
	personal bool // the role of the same name made them, and reaches them by default
}

// catalog is the database as one role sees it.
type catalog struct {
	role, target string // target is where new tables would go
	path         []string
	tableSets    []tableSet // public first, then by age: where there are several, the users of the first can go on
}

var catalogQuery = `SELECT current_user::text, coalesce(current_schema()::text, ''), ` + searchpath.Columns + `,
	coalesce(n.nspname::text, ''), coalesce(pg_table_is_visible(c.oid), false),
	coalesce(has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'), false),
	EXISTS (SELECT FROM pg_roles r WHERE r.oid = c.relowner AND r.rolname = n.nspname AND NOT EXISTS (
		SELECT FROM pg_db_role_setting s, unnest(s.setconfig) setting
		WHERE s.setrole = r.oid AND s.setdatabase IN (0, d.oid) AND setting LIKE 'search_path=%' AND setting NOT LIKE 'search_path="$user"%'))
	FROM pg_database d
	LEFT JOIN pg_class c ON c.relname = ? AND c.relkind = 'r' AND c.relpersistence <> 't'
	LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE d.datname = current_database() AND ` + searchpath.Under("?") + ` ORDER BY n.nspname <> 'public', c.oid`

func (l locator) readCatalog(ctx context.Context, db sqlstore.Session) (s catalog, err error) {
	look := func(ctx context.Context, path sql.NullString) (view searchpath.View, err error) {
		s, view, err = l.readCatalogUnder(ctx, db, path)
		return view, err
	}
	if l.tables.Schema != "" {
		_, err = look(ctx, sql.NullString{})
	} else {
		_, err = searchpath.Choose(ctx, l.tables.Bare, look, l.configured)
	}
	return s, err
}

func (l locator) readCatalogUnder(ctx context.Context, db sqlstore.Session, path sql.NullString) (s catalog, view searchpath.View, err error) {
	var seen tableSet
	dest := []any{&s.role, &s.target, &view.Path, &view.Default, &seen.schema, &seen.used, &seen.readable, &seen.personal}
	err = db.Each(ctx, catalogQuery, []any{l.tables.Bare + "_meta", path}, dest, func() {
		if seen.schema != "" {
			s.tableSets = append(s.tableSets, seen)
		}
	})
	for schema := range strings.SplitSeq(view.Path, ",") {
		schema = strings.TrimSpace(schema)
		if !strings.HasPrefix(schema, quote) {
			schema = strings.ToLower(schema)
		}
		s.path = append(s.path, strings.Trim(schema, quote))
	}
	if own, found := s.used(); found {
		view.Found = own.schema
	}
	return s, view, err
}

func (s catalog) used() (tableSet, bool) {
	if i := slices.IndexFunc(s.tableSets, func(seen tableSet) bool { return seen.used }); i >= 0 {
		return s.tableSets[i], true
	}
	return tableSet{schema: s.target}, false
}

// conflict returns tables that this role has to use instead of those that it would.
func (s catalog) conflict() (tableSet, bool) {
	_, found := s.used()
	byDefault := s.path[0] == "$user"
	for _, seen := range s.tableSets {
		onPath := slices.Contains(s.path, seen.schema)
		switch {
		case seen.used:
			return tableSet{}, false
		case onPath && (byDefault || !found), byDefault && seen.personal:
			return seen, true
		}
	}
	return tableSet{}, false
}

// refusal returns an error if the role must not use the tables that its search path leads to.
func (l locator) refusal(s catalog) error {
	own, found := s.used()
	if rival, split := s.conflict(); split {
		cure := fmt.Sprintf("to share the locks, add table=%s.%s to the URL (or use WithTable)", rival.schema, l.tables.Bare)
		if !rival.readable {
			cure += ", and run: " + l.grant(rival.schema, s.role)
		}
		if own.schema != "" {
			cure += fmt.Sprintf("; to keep them apart, add table=%s.%s", own.schema, l.tables.Bare)
		}
		return driver.Unsupportedf("this database has lock tables in the schema %q, but the search_path of the role %q does not lead there, "+
			"and with two sets of tables a lock can have two holders: %s", rival.schema, s.role, cure)
	}
	if found && !own.readable {
		return fmt.Errorf("the role %q has no rights on the lock tables in the schema %q, and tables of its own would exclude nobody: run %s",
			s.role, own.schema, l.grant(own.schema, s.role))
	}
	return nil
}

func (l locator) grant(schema, role string) string {
	return fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s; GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %[2]s",
		identifier(schema), identifier(role), l.list(schema))
}

// list names the four tables in a schema.
func (l locator) list(schema string) string {
	var names []string
	for _, suffix := range []string{"", "_claims", "_records", "_meta"} {
		names = append(names, identifier(schema)+"."+identifier(l.tables.Bare+suffix))
	}
	return strings.Join(names, ", ")
}

func identifier(name string) string {
	return quote + strings.ReplaceAll(name, quote, quote+quote) + quote
}

// pin names the tables by their schema. It escapes a question mark, which would pass for a
// parameter.
func (l locator) pin(schema string) {
	quoted := identifier(schema)
	if strings.Contains(schema, "?") {
		quoted = "U&" + strings.NewReplacer(`\`, `\\`, "?", `\003F`).Replace(quoted)
	}
	l.tables.Pin(quoted)
}

// Check implements sqlstore.Locator.
func (l locator) Check(ctx context.Context, db sqlstore.Session) error {
	if l.tables.Schema != "" {
		return nil
	}
	s, err := l.readCatalog(ctx, db)
	if err != nil {
		return err
	}
	if err := l.refusal(s); err != nil {
		return err
	}
	own, found := s.used()
	if own.schema != "" {
		l.pin(own.schema)
	}
	if !found {
		return sqlstore.ErrUnused
	}
	return nil
}

// creationLock is the key of an advisory lock. It spells "dibs" twice.
const creationLock = "7235422524092801651"

// Create implements sqlstore.Locator.
func (l locator) Create(ctx context.Context, tx sqlstore.Session, create func() error) error {
	// Of two roles that begin at once, the second has to see the tables of the first.
	if err := tx.Get(ctx, "SELECT pg_advisory_xact_lock("+creationLock+")", nil); err != nil {
		return err
	}
	s, err := l.readCatalog(ctx, tx)
	if err != nil {
		return err
	}
	own, found := s.used()
	if schema := l.tables.Schema; schema != "" {
		found = slices.ContainsFunc(s.tableSets, func(seen tableSet) bool { return seen.schema == schema })
		if err := makeSchema(ctx, tx, schema); err != nil {
			return err
		}
	} else {
		if err := l.refusal(s); err != nil {
			return err
		}
		if own.schema == "" {
			return fmt.Errorf("the search_path of the role %q has no schema that it may use: name one, as in table=ops.%s", s.role, l.tables.Bare)
		}
		l.pin(own.schema) // so that missing tables are made beside those that are left
	}
	if err := create(); err != nil || found {
		return err
	}
	roles, err := webRoles(ctx, tx)
	if err == nil && roles != "" {
		_, err = tx.Exec(ctx, "REVOKE ALL ON {locks}, {claims}, {records}, {meta} FROM "+roles)
	}
	return err
}

// makeSchema looks first, since even IF NOT EXISTS needs the right to create one.
func makeSchema(ctx context.Context, tx sqlstore.Session, schema string) error {
	var exists bool
	if err := tx.Get(ctx, "SELECT true FROM pg_namespace WHERE nspname = ?", []any{schema}, &exists); err != nil || exists {
		return err
	}
	if _, err := tx.Exec(ctx, "CREATE SCHEMA "+identifier(schema)); err != nil {
		return fmt.Errorf("the schema %q does not exist, and making it failed: %w", schema, err)
	}
	return nil
}

// webRoles lists the roles that may use the tables and in which Supabase serves
// requests from the web. By default it grants them every new table in public.
func webRoles(ctx context.Context, db sqlstore.Session) (roles string, err error) {
	err = db.Get(ctx, `SELECT coalesce(string_agg(DISTINCT r.rolname::text, ', '), '') FROM pg_roles r, pg_class c
		WHERE r.rolname IN ('anon', 'authenticated') AND NOT r.rolcanlogin AND r.oid <> c.relowner AND NOT c.relrowsecurity
		AND `+isOurs+` AND has_schema_privilege(r.oid, c.relnamespace, 'USAGE')
		AND has_table_privilege(r.oid, c.oid, 'SELECT, INSERT, UPDATE, DELETE')`, nil, &roles)
	return roles, err
}

// isOurs picks the four tables from pg_class, with no name of theirs inside a string.
const isOurs = `reltype IN (pg_typeof((SELECT t FROM {locks} t LIMIT 0)), pg_typeof((SELECT t FROM {claims} t LIMIT 0)),
	pg_typeof((SELECT t FROM {records} t LIMIT 0)), pg_typeof((SELECT t FROM {meta} t LIMIT 0)))`
