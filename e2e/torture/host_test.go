//go:build unix

package torture

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/dibs/dibs/e2e/internal/history"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// host is where one worker process after another runs, with its own links to the servers.
type host struct {
	run     *run
	number  int
	program string
	routes  routes
	proxies []*rig.Proxy

	starts  int
	process *os.Process
	stdin   io.WriteCloser
	exited  chan error // nil while the worker is known to be dead
	file    *os.File
	log     *history.Log
}

// newHost leaves the first host without proxies, so that it runs at full speed
// and opens the store by its plain URL.
func (r *run) newHost(program string) *host {
	h := &host{run: r, number: len(r.hosts), program: program, routes: routes{}}
	for _, addr := range r.servers {
		if h.number > 0 {
			proxy := rig.NewProxy(r.t, addr)
			h.routes[addr], h.proxies = proxy.Addr, append(h.proxies, proxy)
		}
	}
	r.t.Cleanup(h.kill)
	return h
}

func (h *host) alive() bool { return h.exited != nil }

// start runs a worker, unless there is one.
func (h *host) start() {
	if h.alive() {
		return
	}
	r := h.run
	h.starts++
	name := fmt.Sprintf("w%d.%d", h.number, h.starts)
	text, err := json.Marshal(workerConfig{
		Name: name, Store: r.store, Routes: h.routes, Data: r.data.Addr, Spread: r.spread, Pace: r.pace, Origin: r.origin, ChecksLosses: r.long(),
		Seed: uint64(r.seed)<<32 | uint64(h.number)<<24 | uint64(h.starts),
	})
	must(r.t, err)
	cmd := exec.Command(h.program)
	cmd.Env = append(os.Environ(), workerVariable+"="+string(text), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that it is hung up on if it is orphaned while paused
	log, stderr := h.create(name+".jsonl"), h.create(name+".stderr")
	defer log.Close()
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = log, stderr
	h.stdin, err = cmd.StdinPipe()
	must(r.t, err)
	h.file, err = os.Open(log.Name())
	must(r.t, err)
	must(r.t, cmd.Start())

	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	h.process, h.exited, h.log = cmd.Process, exited, r.history.Follow(name, h.file)
}

func (h *host) create(name string) *os.File {
	file, err := os.OpenFile(filepath.Join(h.run.dir, name), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(h.run.t, err)
	return file
}

func (h *host) signal(sig syscall.Signal) { _ = h.process.Signal(sig) } // catchUp notices a dead worker

// catchUp reads what the worker has recorded, and fails if it died of itself.
func (h *host) catchUp() {
	if !h.alive() {
		return
	}
	must(h.run.t, h.log.CatchUp())
	select {
	case err := <-h.exited:
		h.onExit()
		h.failWithStderr(fmt.Sprintf("ended unasked (%v)", err))
	default:
	}
}

func (h *host) kill() {
	if h.alive() {
		h.signal(syscall.SIGKILL)
		<-h.exited
		h.onExit()
	}
}

// finish waits for a worker whose input was closed to close its client and exit.
func (h *host) finish() {
	hung := time.AfterFunc(rig.Timeout, func() { h.signal(syscall.SIGQUIT) })
	defer hung.Stop()
	err := <-h.exited
	h.onExit()
	if err != nil {
		h.failWithStderr(fmt.Sprintf("did not end well (%v)", err))
	}
}

func (h *host) onExit() {
	h.exited = nil
	must(h.run.t, h.log.CatchUp())
	must(h.run.t, h.file.Close())
}

func (h *host) failWithStderr(what string) {
	text, _ := os.ReadFile(filepath.Join(h.run.dir, h.log.Worker+".stderr"))
	h.run.t.Fatalf("%s %s:\n%s", h.log.Worker, what, text[max(0, len(text)-20_000):])
}
