package pglock

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

// An incarnation is one run of a server with one set of tables. A standby is never
// checked, so its promotion needs no sign of its own. Whether an incarnation has all
// the writes of the one before is for durabilityNote.continues to say.
const (
	// lastCrash is when the server last reset its statistics, as it does in every crash
	// recovery. That shows even the crash of a backend, after which the postmaster lives on.
	lastCrash = "pg_stat_get_bgwriter_stat_reset_time()"

	// tablesID changes when the tables are restored from a dump.
	tablesID = "pg_typeof(NULL::{meta})::oid"

	// Before PostgreSQL 15, which added this setting, statistics are read from a file. That is
	// too slow for each grant, unless a crash can lose it.
	lastCrashIfCheap = "CASE WHEN current_setting('stats_fetch_consistency', true) IS NOT NULL OR current_setting('synchronous_commit') = 'off' THEN " + lastCrash + " END"

	// serverFingerprint is the sqlstore.Recovery's Server. It avoids operators and casts, since behind
	// a pooler it is planned for each grant.
	serverFingerprint = "timestamptz_send(GREATEST(pg_postmaster_start_time(), " + lastCrashIfCheap + ")), " + tablesID +
		", current_setting('synchronous_commit'), current_setting('synchronous_standby_names')"

	// Neon turns fsync off because its commits are made durable by the service that it names as a standby.
	fsyncOff = "(current_setting('fsync') = 'off' AND current_setting('synchronous_standby_names') <> 'walproposer')"

	runColumns = "(date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint, coalesce((date_part('epoch', " + lastCrash + ") * 1000000)::bigint, 0), " +
		tablesID + "::bigint, " + fsyncOff + ", current_setting('synchronous_commit'), EXISTS (SELECT FROM pg_class WHERE relpersistence <> 'p' AND " + isOurs + ")"

	// walColumns need no rights by default, but Aurora has no WAL, and an administrator may revoke
	// them. The timeline in pg_control_checkpoint would be stale for minutes after a promotion.
	walColumns = "(SELECT system_identifier::text FROM pg_control_system()), left(pg_walfile_name(pg_current_wal_lsn()), 8), " +
		"(pg_current_wal_flush_lsn() - '0/0')::bigint, coalesce((pg_last_wal_replay_lsn() - '0/0')::bigint, 0), pg_last_wal_receive_lsn() IS NOT NULL, " + standbysColumn
)

// serverRun is what a server says of itself.
type serverRun struct {
	started, crashed int64 // Unix microseconds
	tables           int64
	fsyncOff         bool
	commit           string // this session's synchronous_commit
	unlogged         bool

	// The rest is zero where the WAL cannot be seen.
	system   string
	timeline int64
	flushed  int64 // how far the WAL reaches
	replayed int64 // how far it reached when a crash recovery or a standby's replay ended, if there was one
	streamed bool  // it has been a standby, as opposed to a restored backup
	standbys standbys
}

func (r serverRun) began() time.Time { return time.UnixMicro(max(r.started, r.crashed)) }

func (r serverRun) incarnation() string { return fmt.Sprintf("%d-%d", r.began().UnixMicro(), r.tables) }

// fromBackup reports whether the server began as a copy of a running one. A base backup ends
// its WAL at the end of a segment, whose size is whole megabytes. A crash seldom does.
func (r serverRun) fromBackup() bool { return !r.streamed && r.replayed > 0 && r.replayed%(1<<20) == 0 }

// lacksWALOf reports whether r began with less WAL than an earlier run was seen to have.
// Nothing else tells a restored snapshot of the files from a restart.
func (r serverRun) lacksWALOf(earlier serverRun) bool {
	if r.system == "" || r.system != earlier.system {
		return false
	}
	if r.replayed > 0 && r.replayed != earlier.replayed {
		return r.replayed < earlier.flushed
	}
	return r.flushed < earlier.flushed
}

// monitor is a client's view of its server's incarnations.
type monitor struct {
	walHidden atomic.Bool

	mu      sync.Mutex
	last    serverRun
	lacking string // an incarnation that lacks writes that this client has seen
}

// observe is the sqlstore.Recovery's Observe.
func (m *monitor) observe(ctx context.Context, db sqlstore.Session) (sqlstore.Observation, error) {
	seen, r, err := readRun(ctx, db, !m.walHidden.Load())
	if slices.Contains(walRefusals, sqlState(err)) && !m.walHidden.Load() {
		seen, r, err = readRun(ctx, db, false)
		m.walHidden.Store(err == nil)
	}
	if err != nil {
		return seen, err
	}
	before, now := parseNote(seen.Mark.Durability), noteOf(r)
	seen.Incarnation, seen.Lost = r.incarnation(), m.remember(r)
	switch {
	case seen.Mark.Incarnation == seen.Incarnation:
		now = now.merge(before)
	case seen.Mark.Incarnation == "" && r.unlogged: // a crash empties such tables, mark and all
		seen.Lost, seen.Started = true, r.began()
	case r.fromBackup():
	case !seen.Lost || before.atRiskInCrash():
		seen.Intact = now.continues(before, r.streamed)
		if now.sameServer(before) {
			seen.Started = r.began()
		}
	}
	seen.Durability = now.String()
	return seen, nil
}

// walRefusals are the ways in which a server says that a function is denied, missing,
// not supported, or not for its wal_level.
var walRefusals = []string{"42501", "42883", "0A000", "55000"}

func readRun(ctx context.Context, db sqlstore.Session, withWAL bool) (seen sqlstore.Observation, r serverRun, err error) {
	dest := []any{&r.started, &r.crashed, &r.tables, &r.fsyncOff, &r.commit, &r.unlogged}
	if !withWAL {
		seen, err = db.ReadMark(ctx, runColumns, dest...)
		return seen, r, err
	}
	var timeline string
	var standbys []byte
	dest = append(dest, &r.system, &timeline, &r.flushed, &r.replayed, &r.streamed, &standbys)
	if seen, err = db.ReadMark(ctx, runColumns+", "+walColumns, dest...); err != nil {
		return seen, r, err
	}
	if r.timeline, err = strconv.ParseInt(timeline, 16, 64); err != nil {
		return seen, r, err
	}
	err = json.Unmarshal(standbys, &r.standbys)
	return seen, r, err
}

// remember takes in a run, and reports whether it lacks writes that this client has seen.
func (m *monitor) remember(r serverRun) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.incarnation() != m.last.incarnation() && r.lacksWALOf(m.last) {
		m.lacking = r.incarnation()
	}
	m.last = r
	return m.lacking == r.incarnation()
}
