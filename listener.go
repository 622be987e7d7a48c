package dibs

import "github.com/dibs/dibs/internal/driver"

// listener takes a driver's signals, which keeps them out of Client's methods.
type listener struct{ c *Client }

func (l listener) ID() string { return l.c.id }

func (l listener) Granted(handOff driver.HandOff) { l.signal(handOff.ID, &handOff) }

func (l listener) Wake(id string) { l.signal(id, nil) }

func (l listener) signal(id string, handOff *driver.HandOff) {
	l.c.mu.Lock()
	defer l.c.mu.Unlock()
	if cl := l.c.claims[id]; cl != nil {
		cl.handOff = handOff
		cl.wake()
	}
}

func (l listener) WakeAll() {
	l.c.mu.Lock()
	defer l.c.mu.Unlock()
	for _, cl := range l.c.claims {
		cl.wake()
	}
}
