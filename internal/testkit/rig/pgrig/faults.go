package pgrig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// Await waits until a query gives this answer.
func (s *Server) Await(t rig.T, query, want string) {
	t.Helper()
	rig.Eventually(t, query+" gives "+want, func() error {
		if got, err := s.query(query); err != nil || got != want {
			return fmt.Errorf("it gives %q (%w)", got, err)
		}
		return nil
	})
}

// CutOff lets a standby catch up with its primary, and then ends its replication.
func (s *Server) CutOff(t rig.T, primary *Server) {
	t.Helper()
	flushed := primary.SQL(t, "SELECT pg_current_wal_flush_lsn()")
	s.Await(t, "SELECT pg_last_wal_receive_lsn() >= '"+flushed+"'", "t")
	s.SQL(t, "ALTER SYSTEM SET primary_conninfo = ''", "SELECT pg_reload_conf()")
	s.Await(t, "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'walreceiver'", "0")
}

// StallWAL keeps commits that do not wait for the disk from reaching it. The function that it
// returns crashes one process, so that the same postmaster starts over without them.
func (s *Server) StallWAL(t rig.T) (crash func()) {
	t.Helper()
	const writer = "FROM pg_stat_activity WHERE backend_type = 'walwriter'"
	pid := s.SQL(t, "CHECKPOINT", "SELECT pid "+writer)
	signal := func(name string) {
		if err := exec.Command("sh", "-c", `kill -s "$0" "$1"`, name, pid).Run(); err != nil {
			t.Fatalf("%v", err)
		}
	}
	signal("STOP")
	return func() {
		signal("KILL")
		s.Await(t, "SELECT pid <> "+pid+" "+writer, "t")
	}
}

// Shutdown stops the server with a checkpoint.
func (s *Server) Shutdown() { s.Stop(syscall.SIGINT) }

// Backup takes a base backup. The function that it returns kills the server and starts it from that.
func (s *Server) Backup(t rig.T) (restore func()) {
	t.Helper()
	s.run(t, "pg_basebackup", "--pgdata=backup", "--dbname="+s.URL(), "--checkpoint=fast", "--no-sync")
	return func() { s.restore(t) }
}

// CopyFiles is Backup by a copy of the files of a server that is shut down meanwhile.
func (s *Server) CopyFiles(t rig.T) (restore func()) {
	t.Helper()
	s.Shutdown()
	rig.Run(t, rig.Spec{Path: "cp", Args: []string{"-Rp", "data", "backup"}, Dir: s.Dir, Unprivileged: true})
	s.Restart()
	return func() { s.restore(t) }
}

func (s *Server) restore(t rig.T) {
	t.Helper()
	s.Kill()
	data := filepath.Join(s.Dir, "data")
	if err := os.RemoveAll(data); err != nil {
		t.Fatalf("%v", err)
	}
	if err := os.Rename(filepath.Join(s.Dir, "backup"), data); err != nil {
		t.Fatalf("%v", err)
	}
	s.Restart()
}

// Dump is Backup with pg_dump, for the database postgres. The server runs on through the restore.
func (s *Server) Dump(t rig.T) (restore func()) {
	t.Helper()
	s.run(t, "pg_dump", "--file=dump", "--format=custom", "--no-sync", "--dbname="+s.URL())
	return func() { s.run(t, "pg_restore", "--clean", "--single-transaction", "--dbname="+s.URL(), "dump") }
}
