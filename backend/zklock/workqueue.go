package zklock

// maxWorkers is enough to fill a transaction with deletions.
const maxWorkers = 64

// workQueue is work that no caller waits for. However much piles up in an outage, at most
// maxWorkers goroutines do it. It is guarded by store.mu.
type workQueue struct {
	pending []func()
	workers int
}

// enqueue has work done in the background, unless Close comes first. The caller holds mu.
func (s *store) enqueue(c *workQueue, work func()) {
	c.pending = append(c.pending, work)
	if c.workers < maxWorkers && s.background.Go(func() { s.runWorker(c) }) {
		c.workers++
	}
}

func (s *store) runWorker(c *workQueue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(c.pending) > 0 && s.open.Err() == nil {
		work := c.pending[0]
		c.pending[0], c.pending = nil, c.pending[1:]
		s.mu.Unlock()
		work()
		s.mu.Lock()
	}
	c.pending = nil
	c.workers--
}
