package mysqllock

import (
	"fmt"
	"time"
)

// incarnationColumn tells one run of one server from all others, cheaply enough for each
// grant and without any privilege. The end of a UUID is the host's hardware address and a
// number that the server draws when it starts. A short UUID counts up from the start time.
// All parts are numbers, since MariaDB's CONCAT_WS can garble the result of RIGHT.
const incarnationColumn = "CONCAT_WS('/', @@GLOBAL.server_id, @@GLOBAL.port, CRC32(RIGHT(UUID(), 17)), (UUID_SHORT() >> 24) & 4294967295, " +
	"@@GLOBAL.innodb_flush_log_at_trx_commit IN (1, 3) AND (@@GLOBAL.log_bin = 0 OR @@GLOBAL.sync_binlog = 1))"

// incarnation is a value of incarnationColumn.
type incarnation struct {
	run     string // the server's ID and port, and the end of its UUIDs
	started int64  // in Unix seconds; it rises by one with each 16 million short UUIDs
	durable bool   // a crash loses no commit
}

// parseIncarnation returns the zero value for any other text.
func parseIncarnation(text string) (i incarnation) {
	var id, port, uuidEnd int64
	if _, err := fmt.Sscanf(text, "%d/%d/%d/%d/%t", &id, &port, &uuidEnd, &i.started, &i.durable); err != nil {
		return incarnation{}
	}
	i.run = fmt.Sprint(id, "/", port, "/", uuidEnd)
	return i
}

// sameRun reports whether the server has not stopped since earlier.
func (i incarnation) sameRun(earlier incarnation) bool {
	return i.run != "" && i.run == earlier.run && (i.started == earlier.started || i.started == earlier.started+1)
}

// startedBy is a time at which the server had started.
func (i incarnation) startedBy() time.Time { return time.Unix(i.started+1, 0) }
