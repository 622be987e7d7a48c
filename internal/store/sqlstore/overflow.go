package sqlstore

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/store/background"
)

// raising keeps clients that share a pool from taking a raised limit for the real one.
var raising sync.Mutex

// Overflow gets one more connection from a full pool. It raises the pool's limit, calls take, and
// lowers the limit as soon as the pool has begun to connect.
//
// database/sql has no other way to a further connection, and to set one aside in advance would
// hang a program that needs all of its own. Raising the limit wakes none of the pool's waiters,
// and the pool is back at its size once any connection returns.
func Overflow(ctx context.Context, db *sql.DB, take func(context.Context) (*sql.Conn, error)) (conn *sql.Conn, err error) {
	// Another caller may get the extra connection first. That looks like a slow server, so each try is
	// given longer.
	for timeout := 500 * time.Millisecond; ; timeout *= 4 {
		limited, cancel := context.WithTimeout(ctx, timeout)
		<-withRaisedLimit(db, func() { conn, err = take(limited) })
		expired := limited.Err() != nil
		cancel()
		if err == nil || !expired || ctx.Err() != nil {
			return conn, err
		}
	}
}

// withRaisedLimit starts take, and returns a channel that is closed when it has ended.
func withRaisedLimit(db *sql.DB, take func()) <-chan struct{} {
	raising.Lock()
	defer raising.Unlock()
	before := db.Stats()
	raised := max(before.MaxOpenConnections, before.OpenConnections) + 1
	if before.MaxOpenConnections > 0 {
		db.SetMaxOpenConns(raised)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		take()
	}()
	for before.MaxOpenConnections > 0 {
		now := db.Stats()
		if now.MaxOpenConnections != raised { // the application has set another limit
			break
		}
		if now.OpenConnections > before.OpenConnections || background.Closed(done) {
			db.SetMaxOpenConns(before.MaxOpenConnections)
			break
		}
		time.Sleep(20 * time.Microsecond)
	}
	return done
}
