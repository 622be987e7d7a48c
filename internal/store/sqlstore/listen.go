package sqlstore

import (
	"context"
	"database/sql"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	// checkEvery is how long a silent connection is trusted.
	checkEvery = 10 * time.Second

	// Waiters poll while there is no listener, so it can afford to back off far.
	minRelistenPause = 500 * time.Millisecond
	maxRelistenPause = 30 * time.Second

	// The server wakes every listener for every signal. So a client whose only waiter
	// joins behind more than farBack others polls, until nearFront are left.
	farBack, nearFront = 32, 12
)

// mute stops or resumes listening. The listener keeps its connection meanwhile.
func (s *Store) mute(muted bool) {
	if s.listener == nil {
		return
	}
	if was := s.muted.Swap(muted); was != muted {
		s.listener.interruptListener()
	}
}

func (s *Store) keepListening() {
	background.KeepRunning(s.open, minRelistenPause, maxRelistenPause, s.listen)
}

// subscription is the connection that receives signals, if any.
type subscription struct {
	conn    *sql.Conn
	checkAt time.Time
}

// listen passes on signals until the store closes or a connection fails.
func (s *Store) listen() {
	var sub subscription
	var err error
	for err == nil {
		err = s.listener.whenIdle(s.open, time.Time{}, func(idle context.Context, conn *sql.Conn) error {
			if s.muted.Load() {
				return s.stayMuted(idle, conn, &sub)
			}
			return s.receive(idle, conn, &sub)
		})
	}
	s.listener.giveUpKept(func() bool { return false })
	s.disconnected()
	s.waiting.setListening(false)
}

func (s *Store) receive(idle context.Context, conn *sql.Conn, sub *subscription) error {
	if conn != sub.conn || time.Now().After(sub.checkAt) {
		if err := s.changeSubscription(conn, s.dialect.Signals.Subscribe); err != nil {
			return err
		}
		if conn != sub.conn {
			s.waiting.setListening(true)
		}
		*sub = subscription{conn, time.Now().Add(checkEvery)}
	}
	idle, cancel := context.WithDeadline(idle, sub.checkAt)
	defer cancel()
	for {
		signal, err := s.dialect.Signals.Await(idle, conn)
		switch {
		case err != nil:
			return err
		case signal == nil:
			return s.open.Err()
		}
		s.deliver(*signal)
	}
}

func (s *Store) stayMuted(idle context.Context, conn *sql.Conn, sub *subscription) error {
	if sub.conn != nil {
		*sub = subscription{}
		s.waiting.setListening(false)
		if err := s.changeSubscription(conn, s.dialect.Signals.Unsubscribe); err != nil {
			return err
		}
	}
	<-idle.Done()
	return s.open.Err()
}

func (s *Store) changeSubscription(conn *sql.Conn, change func(ctx context.Context, conn *sql.Conn, clientID string) error) error {
	ctx, cancel := context.WithTimeout(s.open, driver.CallTimeout)
	defer cancel()
	return change(ctx, conn, s.client.ID())
}

func (s *Store) deliver(signal Signal) {
	if signal.Durable {
		s.granted(signal.HandOff)
		return
	}
	s.waiting.markWoken(signal.ID)
	s.client.Wake(signal.ID)
}
