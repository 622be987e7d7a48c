package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// These tests run real servers that drain their workers. A request for /slow writes the file "busy", and is
// answered once the file "go" exists.

const wsgiApp = `
import subprocess
def app(environ, start_response):
    work = 'echo >busy; until [ -e go ]; do sleep 0.05; done' if environ['PATH_INFO'] == '/slow' else 'true'
    body = b'done' if subprocess.call(['sh', '-c', work]) == 0 else b'killed'
    start_response('200 OK', [('Content-Length', str(len(body)))])
    return [body]
`

func get(url string) string {
	response, err := (&http.Client{Timeout: rig.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func (w *world) awaitServing(addr string) {
	w.Helper()
	rig.Eventually(w, addr+" serves", func() error {
		if body := get("http://" + addr); body != "done" {
			return fmt.Errorf("it says %q", body)
		}
		return nil
	})
}

func (p *process) awaitSaying(text string, times int) {
	p.w.Helper()
	rig.Eventually(p.w, "it says "+text, func() error {
		if strings.Count(p.printed(), text) < times {
			return fmt.Errorf("it says:\n%s", p.printed())
		}
		return nil
	})
}

// wantRequestToOutlast calls during while a request is under way.
func (w *world) wantRequestToOutlast(addr string, during func()) {
	w.Helper()
	w.awaitServing(addr)
	answer := make(chan string, 1)
	go func() { answer <- get("http://" + addr + "/slow") }()
	w.read("busy")
	during()
	w.write("go", "")
	if body := <-answer; body != "done" {
		w.Fatalf("the request got %q", body)
	}
	for _, name := range []string{"busy", "go"} {
		_ = os.Remove(filepath.Join(w.dir, name))
	}
}

func (w *world) gunicorn() []string {
	w.write("shop.py", wsgiApp)
	// Its master also logs from a signal handler, which garbles a buffered log.
	w.env = append(w.env, "PYTHONUNBUFFERED=1")
	return []string{rig.Need(w, "gunicorn"), "--workers", "1", "shop:app"}
}

func TestGunicornReloadsScalesAndDrains(t *testing.T) {
	sideBySide(t, func(w *world, prefix ...string) {
		addr := rig.Addr(rig.FreePort(w))
		p := w.start(slices.Concat(prefix, w.gunicorn(), []string{"--bind", addr})...)
		for _, step := range []struct {
			sig  syscall.Signal
			name string
		}{{syscall.SIGHUP, "hup"}, {syscall.SIGTTIN, "ttin"}, {syscall.SIGTERM, "term"}} {
			w.wantRequestToOutlast(addr, func() {
				w.signal(p.pid(), step.sig)
				p.awaitSaying("Handling signal: "+step.name, 1)
			})
		}
		if log := p.exits(0).printed(); strings.Count(log, "Handling signal") != 3 {
			w.Errorf("it logged:\n%s", log)
		}
	})
}

func TestGunicornDrainsWhenItsLockIsLost(t *testing.T) {
	t.Parallel()
	w, addr := newWorld(t, ""), rig.Addr(rig.FreePort(t))
	p := w.start(slices.Concat([]string{"dibs", "run", "--ttl", "18s", "--grace", "9s", "shop"}, w.gunicorn(), []string{"--bind", addr})...)
	w.wantRequestToOutlast(addr, func() {
		w.breakLock("shop")
		p.awaitSaying("Handling signal: term", 1)
	})
	p.exits(76).says("Shutting down: Master")
}

func TestGunicornTakesTheSocketThatSystemdOpened(t *testing.T) {
	sideBySide(t, func(w *world, prefix ...string) {
		addr := rig.Addr(rig.FreePort(w))
		activate := []string{rig.Need(w, "systemd-socket-activate"), "--listen", addr, "-E", "DIBS_URL", "-E", "GORACE"}
		// It binds this only if it finds no socket.
		p := w.start(slices.Concat(activate, prefix, w.gunicorn(), []string{"--bind", "unix:unused"})...)
		w.awaitServing(addr)
		w.signal(p.pid(), syscall.SIGTERM)
		p.exits(0)
	})
}

func TestSystemdsVariablesNameTheCommand(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.write("check", `[ "$1 $LISTEN_PID $WATCHDOG_PID ${LISTEN_PIDFDID-none}" = "a 'b \$c $$ $$ none" ]`)
	w.shell(`LISTEN_PID=$$ WATCHDOG_PID=$$ LISTEN_PIDFDID=7 exec dibs run job dibs run job sh check "a 'b \$c"`).exits(0)
	w.shell(`LISTEN_PID=1 exec dibs run job printenv LISTEN_PID`).exits(0).says("1\n")
}

const nginxConf = `
daemon off;
pid nginx.pid;
error_log stderr notice;
events {}
http {
	access_log off;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	server { listen %s; location / { proxy_pass %s; } }
}
`

func TestNginxReloadsAndDrains(t *testing.T) {
	sideBySide(t, func(w *world, prefix ...string) {
		upstream := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				_ = w.command(r.Context(), "sh", "-c", "echo >busy; until [ -e go ]; do sleep 0.05; done").Run()
			}
			_, _ = io.WriteString(out, "done")
		}))
		w.Cleanup(upstream.Close)
		addr := rig.Addr(rig.FreePort(w))
		w.write("nginx.conf", fmt.Sprintf(nginxConf, addr, upstream.URL))
		p := w.start(append(prefix, rig.Need(w, "nginx", "/usr/sbin"), "-e", "stderr", "-p", w.dir, "-c", "nginx.conf")...)
		for i, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGQUIT} {
			w.wantRequestToOutlast(addr, func() {
				w.signal(p.pid(), sig)
				p.awaitSaying("gracefully shutting down", i+1)
			})
		}
		// Each process logs the signals that it gets, and the master tells its workers by a pipe.
		if log := p.exits(0).printed(); strings.Count(log, "(SIGHUP) received") != 1 || strings.Count(log, "(SIGQUIT) received") != 1 {
			w.Errorf("it logged:\n%s", log)
		}
	})
}
