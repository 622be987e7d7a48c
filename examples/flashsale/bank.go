//go:build unix

package main

import (
	"fmt"
	"net/http"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/dibs/dibs/examples/internal/demo"
)

const freezeFor = 2 * ttl

// bank checks a buyer's card. A server calls it between its read and its write,
// the worst moment to fail, so this is also where servers are killed and frozen.
type bank struct {
	hostile bool

	mu             sync.Mutex
	servers        map[string]*os.Process // by pid
	calls          int
	killed, frozen int
}

func (b *bank) setFleet(fleet demo.Fleet) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.servers = map[string]*os.Process{}
	for _, server := range fleet {
		b.servers[strconv.Itoa(server.Pid)] = server.Process
	}
}

func (b *bank) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	if frozen := b.injectFault(r.FormValue("pid")); frozen != nil {
		time.Sleep(freezeFor)
		_ = frozen.Signal(syscall.SIGCONT)
	}
	time.Sleep(2 * time.Millisecond)
}

func (b *bank) injectFault(pid string) (frozen *os.Process) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.calls++
	switch server := b.servers[pid]; {
	case !b.hostile || server == nil:
	case b.calls >= items/4 && b.killed == 0 && server.Kill() == nil:
		b.killed++
		delete(b.servers, pid)
		fmt.Fprintf(os.Stderr, "  server %s is killed in the middle of a sale\n", pid)
	case b.calls >= items/2 && b.frozen == 0 && server.Signal(syscall.SIGSTOP) == nil:
		b.frozen++
		fmt.Fprintf(os.Stderr, "  server %s is frozen for %v in the middle of a sale\n", pid, freezeFor)
		return server
	}
	return nil
}

func (b *bank) faults() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.hostile {
		return "none"
	}
	return fmt.Sprintf("%d killed, %d frozen", b.killed, b.frozen)
}
