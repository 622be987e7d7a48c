package mysqlrig

import (
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/dibs/dibs/internal/testkit/rig"
)

var serverIDs atomic.Int64

// StartPrimary is Start for a server with a synced binary log and global transaction IDs.
func StartPrimary(t rig.T, args ...string) *Server {
	t.Helper()
	return Start(t, slices.Concat([]string{
		"--log-bin=binlog", "--sync-binlog=1", "--relay-log=relay", "--log-slave-updates", "--server-id=" + strconv.FormatInt(serverIDs.Add(1), 10),
		"--loose-gtid-mode=ON", "--loose-enforce-gtid-consistency=ON",
	}, args)...)
}

// StartReplica runs an asynchronous replica of a server from StartPrimary, and returns
// once it has caught up. It can have replicas of its own.
func (s *Server) StartReplica(t rig.T, args ...string) *Server {
	t.Helper()
	replica := StartPrimary(t, args...)
	replica.Follow(t, s)
	return replica
}

// Follow makes the server a read-only replica, and waits until it has caught up. It must
// have no write that primary lacks.
func (s *Server) Follow(t rig.T, primary *Server) {
	t.Helper()
	follow := "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_USER = 'root', SOURCE_PORT = %d, SOURCE_AUTO_POSITION = 1"
	if s.MariaDB {
		follow = "SET GLOBAL gtid_slave_pos = @@gtid_current_pos; CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_USER = 'root', MASTER_PORT = %d, MASTER_USE_GTID = slave_pos"
	}
	s.primary = primary
	s.SQL(t, "SET GLOBAL read_only = ON", "STOP REPLICA", fmt.Sprintf(follow, primary.Port))
	s.CatchUp(t)
}

// CatchUp ends Lag, and waits until the replica has all that its primary has now.
func (s *Server) CatchUp(t rig.T) {
	t.Helper()
	position, wait := "SELECT REPLACE(@@GLOBAL.gtid_executed, '\\n', '')", "SELECT WAIT_FOR_EXECUTED_GTID_SET('%s', %.0f)"
	if s.MariaDB {
		position, wait = "SELECT @@gtid_binlog_pos", "SELECT MASTER_GTID_WAIT('%s', %.0f)"
	}
	if s.SQL(t, "START REPLICA", fmt.Sprintf(wait, s.primary.SQL(t, position), rig.Timeout.Seconds())) != "0" {
		t.Fatalf("the replica does not catch up: %s", s.RecentLog())
	}
}

// Lag keeps all further writes from the replica.
func (s *Server) Lag(t rig.T) {
	t.Helper()
	s.SQL(t, "STOP REPLICA")
}

// Promote has the replica take writes, with whatever it has applied. It leaves the old primary alone.
func (s *Server) Promote(t rig.T) {
	t.Helper()
	s.SQL(t, "STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = OFF")
}

// Replace kills old, and restarts the server on its port. args are further options.
func (s *Server) Replace(t rig.T, old *Server, args ...string) {
	t.Helper()
	old.Kill()
	s.Kill()
	s.Addr, s.Port = old.Addr, old.Port
	s.spec.Args = slices.Concat(s.spec.Args, []string{"--port=" + strconv.Itoa(s.Port)}, args)
	s.Process = rig.Start(t, s.spec)
}
