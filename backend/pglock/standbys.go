package pglock

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

const (
	// connectedStandbys leaves out the receivers of WAL that nobody can promote. Every role
	// sees their names, but only a slot or pg_monitor shows their progress. The view
	// pg_stat_replication would read every session's activity, for each holder each second.
	connectedStandbys = `FROM pg_stat_get_wal_senders() r CROSS JOIN pg_stat_get_activity(r.pid) a LEFT JOIN pg_get_replication_slots() s ON s.active_pid = r.pid
		WHERE s.slot_type IS DISTINCT FROM 'logical' AND a.application_name !~ '^(pg_basebackup|pg_receivewal|barman_)'`
	progress = "coalesce(r.flush_lsn, s.restart_lsn)"

	standbysColumn = `(SELECT json_build_object('Setting', current_setting('synchronous_standby_names'),
		'Connected', json_agg(a.application_name), 'Measurable', count(` + progress + `),
		'Away', (SELECT count(*) FROM pg_get_replication_slots() WHERE slot_type = 'physical' AND NOT active))::text ` + connectedStandbys + ")"
)

// standbys is what a primary knows of the servers that could take its place.
type standbys struct {
	Setting    string   // synchronous_standby_names
	Connected  []string // their names
	Measurable int      // how many of those show their progress
	Away       int      // replication slots that nobody is using
}

var (
	standbyQuorum = regexp.MustCompile(`(?is)^\s*(?:any|first)?\s*(\d+)\s*\((.*)\)\s*$`)
	standbyName   = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,]+`)
)

// awaited returns how many standbys a commit waits for, and the names that they may have.
func (s standbys) awaited() (count int, names []string) {
	count, list := 1, s.Setting
	if match := standbyQuorum.FindStringSubmatch(list); match != nil {
		count, _ = strconv.Atoi(match[1])
		list = match[2]
	}
	for _, name := range standbyName.FindAllString(strings.ToLower(list), -1) {
		if strings.HasPrefix(name, quote) && len(name) > 1 {
			name = strings.ReplaceAll(name[1:len(name)-1], quote+quote, quote)
		}
		names = append(names, name)
	}
	if len(names) == 0 {
		return 0, nil
	}
	return count, names
}

// count is how many standbys there are at least, connected or not.
func (s standbys) count() int {
	_, names := s.awaited()
	named, unnamed := len(names), 0
	if slices.Contains(names, "*") {
		named--
	}
	for _, name := range s.Connected {
		if !slices.Contains(names, strings.ToLower(name)) {
			unnamed++
		}
	}
	return max(named+unnamed, len(s.Connected)+s.Away)
}

// allSynchronous reports whether a commit waits for every standby.
func (s standbys) allSynchronous() bool {
	awaited, _ := s.awaited()
	return awaited > 0 && s.count() <= awaited
}

// Connected implements sqlstore.Replicas.
func (m *monitor) Connected() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	awaited := m.last.standbys.allSynchronous() && m.last.commit != "local"
	return m.last.standbys.Measurable > 0 && !awaited
}

// Position implements sqlstore.Replicas.
func (*monitor) Position(ctx context.Context, db sqlstore.Session) (position string, err error) {
	err = db.Read(ctx, "SELECT pg_current_wal_flush_lsn()::text", nil, []any{&position}, func() {})
	return position, err
}

// Reached implements sqlstore.Replicas.
func (*monitor) Reached(ctx context.Context, db sqlstore.Session, position string) (reached bool, err error) {
	err = db.Read(ctx, "SELECT NOT EXISTS (SELECT "+connectedStandbys+" AND "+progress+" < ?::text::pg_lsn)", []any{position}, []any{&reached}, func() {})
	return reached, err
}
