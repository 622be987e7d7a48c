package sqlstore

import (
	"context"
	"database/sql"
	"time"

	"github.com/dibs/dibs/internal/store/background"
)

// replicaWait bounds the wait for replicas.
const replicaWait = 250 * time.Millisecond

// Replicas lets tickets and records, which no holder puts back, wait a moment for
// asynchronous replicas.
type Replicas interface {
	// Connected reports, without I/O, whether there are any to wait for.
	Connected() bool

	// Position returns how far the server has committed.
	Position(ctx context.Context, db Session) (string, error)

	// Reached reports whether the replicas have all up to a position.
	Reached(ctx context.Context, db Session, position string) (bool, error)
}

// awaitReplicas waits a moment for the replicas to get a commit. Concurrent calls share one wait,
// which never fails.
func (s *Store) awaitReplicas() {
	if replicas := s.dialect.Replicas; replicas != nil && replicas.Connected() {
		s.replicaWaits.Do(struct{}{})
	}
}

func (s *Store) pollReplicas([]struct{}) {
	// The statements' timeout is longer than the wait, since a statement that is cut short costs its
	// connection.
	ctx, cancel := context.WithTimeout(s.open, maxPoolWait+2*replicaWait)
	defer cancel()
	_ = s.holderRoute(ctx, func(conn *sql.Conn) error {
		db, giveUpAt := s.pool.With(conn), time.Now().Add(replicaWait)
		position, err := s.dialect.Replicas.Position(ctx, db)
		if err != nil {
			return err
		}
		for pause := time.Millisecond; ; pause *= 2 {
			reached, err := s.dialect.Replicas.Reached(ctx, db, position)
			if err != nil || reached || time.Now().Add(pause).After(giveUpAt) || !background.Sleep(ctx, pause) {
				return err
			}
		}
	})
}
