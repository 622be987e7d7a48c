package mysqllock

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

const (
	// identityColumn stays the same when a server restarts, and differs on its replicas.
	// MariaDB has no server_uuid, but only a replica has moved its gtid_slave_pos.
	identityColumn = "CONCAT_WS('/', @@GLOBAL.server_id, HEX(@@GLOBAL.hostname), @@GLOBAL.port, HEX(@@GLOBAL.datadir) " +
		"/*!50700 , @@GLOBAL.server_uuid */ /*M!100100 , @@GLOBAL.gtid_slave_pos */)"

	// positionColumn names the server's last transactions, if it gives each one a global ID.
	positionColumn = "/*!50700 IF(@@GLOBAL.gtid_mode = 'ON', @@GLOBAL.gtid_executed, NULL) */ /*M!100100 @@GLOBAL.gtid_binlog_pos */"

	readOnlyPositionColumn = "CASE WHEN " + writable + " THEN NULL ELSE " + positionColumn + " END"

	// switchWindow is how long a primary that was seen read-only is trusted to have stayed so.
	switchWindow = 2 * time.Second
)

// monitor is one client's way to tell whether a new incarnation has lost anything (G13).
type monitor struct {
	mu       sync.Mutex
	readOnly map[string]readOnlyState // by incarnation
}

func newMonitor() *monitor { return &monitor{readOnly: map[string]readOnlyState{}} }

// readOnlyState is where a server stood when it took no writes, as the primary does before a planned switch.
type readOnlyState struct {
	position string // empty if it does take writes
	seen     time.Time
}

func (s readOnlyState) outdated() bool { return time.Since(s.seen) > switchWindow }

// observe is sqlstore.Recovery's Observe. The mark's note is a digest of the server's identity.
func (m *monitor) observe(ctx context.Context, db sqlstore.Session) (sqlstore.Observation, error) {
	var text string
	var identity, position []byte
	asked := time.Now()
	seen, err := db.ReadMark(ctx, incarnationColumn+", "+identityColumn+", "+readOnlyPositionColumn, &text, &identity, &position)
	if classify(err) == sqlstore.ReadOnly { // such a server refuses FOR UPDATE to all but administrators
		_ = db.Get(ctx, "SELECT "+incarnationColumn+", "+readOnlyPositionColumn, nil, &text, &position)
	}
	m.note(text, readOnlyState{string(position), asked})
	seen.Incarnation, seen.Durability = text, seen.Mark.Durability
	if err != nil || seen.Incarnation == seen.Mark.Incarnation {
		return seen, err
	}

	digest := sha256.Sum256(identity)
	seen.Durability = hex.EncodeToString(digest[:8])
	present, marked := parseIncarnation(text), parseIncarnation(seen.Mark.Incarnation)
	switch {
	case present.sameRun(marked):
		seen.Intact = true
	case seen.Durability == seen.Mark.Durability:
		seen.Intact, seen.Started = marked.durable, present.startedBy()
	default:
		seen.Intact, err = hasExecuted(ctx, db, text, m.finalPosition(seen.Mark.Incarnation))
	}
	return seen, err
}

func (m *monitor) note(incarnation string, s readOnlyState) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.readOnly, func(_ string, s readOnlyState) bool { return s.outdated() })
	if s.seen.After(m.readOnly[incarnation].seen) {
		m.readOnly[incarnation] = s
	}
}

// finalPosition returns the position at which an incarnation stopped taking writes, if that is known.
func (m *monitor) finalPosition(incarnation string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.readOnly[incarnation]; !s.outdated() {
		return s.position
	}
	return ""
}

// hasExecuted reports whether an incarnation has all the transactions of another's position.
func hasExecuted(ctx context.Context, db sqlstore.Session, incarnation, position string) (has bool, err error) {
	if position == "" {
		return false, nil
	}
	var same, subset bool
	var latest []byte
	query := "SELECT " + incarnationColumn + " = " + literal(incarnation) + ", " +
		"/*!50700 GTID_SUBSET(" + literal(position) + ", @@GLOBAL.gtid_executed), NULL */ " +
		"/*M!100100 false, CONCAT_WS(',', @@GLOBAL.gtid_slave_pos, @@GLOBAL.gtid_binlog_state) */"
	err = db.Read(ctx, query, nil, []any{&same, &subset, &latest}, func() {})
	lacks := func(id string) bool { return !slices.Contains(strings.Split(string(latest), ","), id) }
	return same && (subset || !slices.ContainsFunc(strings.Split(position, ","), lacks)), err
}
