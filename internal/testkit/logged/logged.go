// Package logged collects what code under test logs.
package logged

import (
	"log"
	"strings"
	"sync"
	"testing"
)

// Text is a writer that is safe for concurrent use.
type Text struct {
	mu   sync.Mutex
	text strings.Builder
}

// Default collects what a program that has set no logger would print, until the test ends.
// Such a test cannot be parallel.
func Default(t testing.TB) *Text {
	text, before := &Text{}, log.Writer()
	log.SetOutput(text)
	t.Cleanup(func() { log.SetOutput(before) })
	return text
}

func (t *Text) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *Text) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// Lines counts the lines that contain part.
func (t *Text) Lines(part string) (n int) {
	for line := range strings.Lines(t.String()) {
		if strings.Contains(line, part) {
			n++
		}
	}
	return n
}
