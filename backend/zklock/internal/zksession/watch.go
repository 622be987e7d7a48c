package zksession

import "github.com/go-zookeeper/zk"

// Watch is a wish to hear of a node's deletion, and of a change to either its
// data or its children.
//
// The library's own watches are not used. They cannot be cancelled, so each
// abandoned wait would leak one, and restoring them on reconnection races with
// the library's other goroutines. Instead the link sets the watch flag on plain
// reads of a watched node.
type Watch struct {
	Path string
	Data bool
}

// Watch has the listener wake id once, at the next change. It reports whether
// that was arranged already, in which case nothing has changed since.
func (s *Session) Watch(w Watch, id string) (already bool, err error) {
	s.mu.Lock()
	if s.watches[w] == nil {
		s.watches[w] = map[string]struct{}{}
	}
	_, already = s.watches[w][id]
	s.watches[w][id] = struct{}{}
	s.mu.Unlock()
	switch {
	case already:
	case w.Data:
		_, _, err = s.Get(w.Path)
	default:
		_, _, err = s.Children(w.Path)
	}
	if err != nil {
		s.Unwatch(w, id)
	}
	return already, err
}

// Unwatch undoes Watch.
func (s *Session) Unwatch(w Watch, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.watches[w], id)
	if len(s.watches[w]) == 0 {
		delete(s.watches, w)
	}
}

func (s *Session) watched(w Watch) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watches[w] != nil
}

func (s *Session) fire(event zk.Event) {
	if event.Type != zk.EventNodeChildrenChanged {
		s.wake(Watch{Path: event.Path, Data: true})
	}
	if event.Type != zk.EventNodeDataChanged {
		s.wake(Watch{Path: event.Path})
	}
}

func (s *Session) wake(w Watch) {
	s.mu.Lock()
	ids := s.watches[w]
	delete(s.watches, w)
	s.mu.Unlock()
	for id := range ids {
		s.listener.Wake(id)
	}
}
