package sqlstore

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// maxUnclaimed is how long a connection that came too late for its call waits for another.
const maxUnclaimed = 30 * time.Second

// WithConnectTimeout lets connecting take as long as timeout, though no call waits for longer
// than CallTimeout: an attempt outlives its call, and serves a later one.
func WithConnectTimeout(connector sqldriver.Connector, timeout time.Duration) sqldriver.Connector {
	if timeout <= driver.CallTimeout {
		return connector
	}
	p := &backgroundConnector{Connector: connector, timeout: timeout, late: make(chan sqldriver.Conn)}
	p.attempts, p.open = background.NewGroup()
	return p
}

type backgroundConnector struct {
	sqldriver.Connector
	timeout time.Duration
	late    chan sqldriver.Conn

	open     context.Context
	attempts *background.Group
}

func (p *backgroundConnector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	select {
	case conn := <-p.late:
		return conn, nil
	default:
	}
	for {
		ended := make(chan error, 1)
		p.attempts.Go(func() { ended <- p.attempt() })
		select {
		case conn := <-p.late:
			return conn, nil
		case err := <-ended: // nil if another call took the connection, whose own attempt may fail
			if err != nil {
				return nil, err
			}
		case <-p.open.Done():
			return nil, p.open.Err()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (p *backgroundConnector) attempt() error {
	ctx, cancel := context.WithTimeout(p.open, p.timeout)
	defer cancel()
	conn, err := p.Connector.Connect(ctx)
	if err != nil {
		return err
	}
	select {
	case p.late <- conn:
		return nil
	case <-p.open.Done():
	case <-time.After(maxUnclaimed):
	}
	_ = conn.Close()
	return nil
}

// Close is called by the pool's.
func (p *backgroundConnector) Close() error {
	p.attempts.Stop()
	p.attempts.Wait()
	return nil
}

// AwaitFirstAnswer waits for a database that may take longer than a call does, as
// one that sleeps when idle. If it fails it closes db.
func AwaitFirstAnswer(ctx context.Context, db *sql.DB, timeout time.Duration) error {
	if timeout <= driver.CallTimeout {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := db.PingContext(ctx)
	if err == nil {
		return nil
	}
	_ = db.Close()
	if ctx.Err() != nil {
		return fmt.Errorf("the database did not answer in time: %w", err)
	}
	return err
}
