package pglock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

const (
	// A client's channel is this and its ID.
	channelPrefix = "dibs_"

	// A payload is a claim's ID and token, and then either its send time and the word
	// "durable", or -1. The server notifies even if a commit's wait for the standby was
	// cut short, so with a standby the waiter has to confirm its grant. Earlier releases
	// do that for a send time of -1, and never say "durable" themselves.
	payloadFormat = "%s %d %d durable"
	notify        = "SELECT pg_notify(channel, claim || CASE WHEN " + standbyAwaited + " THEN '-1' ELSE sent END) FROM unnest(?, ?, ?) AS signal (channel, claim, sent)"
)

// Signal implements sqlstore.Signals.
func (s *server) Signal(handOffs []driver.HandOff) sqlstore.Statement {
	var channels, claims, sent []string
	for _, h := range handOffs {
		channels = append(channels, channelPrefix+driver.ClientOf(h.ID))
		claims, sent = append(claims, fmt.Sprintf("%s %d ", h.ID, h.Token)), append(sent, fmt.Sprintf("%d durable", h.Sent))
	}
	return sqlstore.Statement{Query: onPrimary(notify, 0), Args: []any{channels, claims, sent}}
}

// Source implements sqlstore.Signals.
func (s *server) Source() *sql.DB {
	if s.direct.Load() == nil {
		return nil
	}
	return s.outside
}

// Subscribe implements sqlstore.Signals.
func (s *server) Subscribe(ctx context.Context, conn *sql.Conn, clientID string) error {
	_, err := conn.ExecContext(ctx, "LISTEN "+channelPrefix+clientID)
	return err
}

// Unsubscribe implements sqlstore.Signals.
func (s *server) Unsubscribe(ctx context.Context, conn *sql.Conn, clientID string) error {
	_, err := conn.ExecContext(ctx, "UNLISTEN "+channelPrefix+clientID)
	return err
}

// Await implements sqlstore.Signals.
func (s *server) Await(ctx context.Context, conn *sql.Conn) (signal *sqlstore.Signal, err error) {
	err = withPgx(conn, func(conn *pgx.Conn) error {
		n, err := conn.WaitForNotification(ctx)
		if n != nil {
			signal = &sqlstore.Signal{}
			_, err := fmt.Sscanf(n.Payload, payloadFormat, &signal.ID, &signal.Token, &signal.Sent)
			signal.Durable = err == nil
		} else if ctx.Err() == nil || conn.IsClosed() {
			return err
		}
		return nil
	})
	return signal, err
}

// signalSelf sends a signal to a listener on a connection of its own, and waits for it.
func (s *server) signalSelf(ctx context.Context, db sqlstore.Session) error {
	if s.Source() == nil {
		return errors.ErrUnsupported
	}
	conn, err := s.outside.Conn(ctx)
	if err != nil {
		return err
	}
	defer sqlstore.Discard(conn)
	clientID := driver.NewClientID()
	if err := s.Subscribe(ctx, conn, clientID); err != nil {
		return err
	}
	sendErr := db.Send(ctx, s.Signal([]driver.HandOff{{ID: driver.NewID(clientID)}}))
	if signal, err := s.Await(ctx, conn); signal == nil {
		return errors.Join(sendErr, err, ctx.Err())
	}
	return nil
}

// withPgx fails with errors.ErrUnsupported if conn is another driver's.
func withPgx(conn *sql.Conn, work func(*pgx.Conn) error) error {
	return conn.Raw(func(raw any) error {
		if own, ok := raw.(*stdlib.Conn); ok {
			return work(own.Conn())
		}
		return errors.ErrUnsupported
	})
}
