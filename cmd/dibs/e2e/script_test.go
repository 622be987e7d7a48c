//go:build unix

package e2e

import (
	"context"
	"errors"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/rig/natsrig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
	"github.com/dibs/dibs/internal/testkit/rig/zkrig"
)

func TestScripts(t *testing.T) {
	t.Parallel()
	runScripts(t, "testdata")
}

func TestScriptsOnRedis(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	guarded := redisrig.Start(t, "--requirepass", "right", "--rename-command", "CONFIG", "", "--rename-command", "INFO", "")
	scriptless := redisrig.Start(t, "--user", "default", "on", "nopass", "~*", "&*", "+@all", "-@scripting")
	silent := rig.NewProxy(t, server.Addr)
	silent.BlackHole()
	runScripts(t, "testdata/redis", "DIBS_URL="+server.URL(), "PORT="+strconv.Itoa(server.Port), "GUARDED="+guarded.Addr,
		"SCRIPTLESS="+scriptless.Addr, "SILENT="+silent.Addr, "DOWN="+rig.Addr(rig.FreePort(t)))
}

func TestScriptsOnOtherStores(t *testing.T) {
	t.Parallel()
	for scheme, start := range map[string]func(rig.T) string{
		"postgres": func(t rig.T) string { return pgrig.Start(t).URL() },
		"mysql":    func(t rig.T) string { return mysqlrig.Start(t).URL() },
		"zk":       func(t rig.T) string { return zkrig.Start(t).URL() },
		"etcd":     func(t rig.T) string { return etcdrig.Start(t).URL() },
		"nats":     func(t rig.T) string { return natsrig.Start(t).URL() },
		"redlock": func(t rig.T) string {
			return "redlock://" + redisrig.Start(t).Addr + "," + redisrig.Start(t).Addr + "," + redisrig.Start(t).Addr
		},
	} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			url := start(t)
			down := regexp.MustCompile(`:\d+`).ReplaceAllStringFunc(url, func(string) string { return ":" + strconv.Itoa(rig.FreePort(t)) })
			runScripts(t, "testdata/stores", "DIBS_URL="+url, "DOWN="+regexp.MustCompile(`//(.*@)?`).ReplaceAllString(down, "//user:secret@"))
		})
	}
}

func TestScriptsOnKubernetes(t *testing.T) {
	namespace := kuberig.Start(t).Namespace(t, kuberig.Manifest(t, "role.yaml"))
	kubeconfig := namespace.Kubeconfig(t, namespace.Addr)
	t.Setenv("KUBECONFIG", kubeconfig) // for the clients in this process
	t.Run("manifests", func(t *testing.T) { testManifests(t, kubeconfig) })
	runScripts(t, "testdata/stores", "DIBS_URL=k8s://", "DOWN=k8s:///default", "KUBECONFIG="+kubeconfig)

	limited, admin := namespace.Namespace(t, kuberig.RoleFor(t, "indexer")), namespace
	admin.Token = admin.AdminToken
	const prompt = `echo ran >>runs; test -t 0 || exit 7; echo 'password?' >/dev/tty; read word; sleep 3.2; test "$word" = sesame && `
	runScripts(t, "testdata/kubernetes", "DIBS_URL=k8s://", "PROMPTING="+namespace.KubeconfigWithPlugin(t, prompt+namespace.PrintToken()),
		"HELD_TO_NAMES="+limited.Kubeconfig(t, limited.Addr), "ADMIN="+admin.Kubeconfig(t, admin.Addr))
}

func runScripts(t *testing.T, dir string, vars ...string) {
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			env.Vars = append(append(env.Vars, baseEnv(env.WorkDir)...), "DIBS_URL=sqlite:"+env.WorkDir+"/locks.db")
			env.Vars = append(env.Vars, vars...)
			return nil
		},
		RequireExplicitExec: true,
		Cmds:                map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "hold": hold, "queued": queued, "until": until},
	})
}

// exits STATUS PROGRAM ARGS... is exec with an exact status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	var exit *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); errors.As(err, &exit) {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("the status is %d, want %s", status, args[0])
	}
}

func connect(ts *testscript.TestScript) *dibs.Client {
	client, err := dibs.Open(context.Background(), ts.Getenv("DIBS_URL"))
	ts.Check(err)
	ts.Defer(func() { _ = client.Close() })
	return client
}

// hold NAME LABEL [shared] holds a lock until the script ends. Both take Go's escapes.
func hold(ts *testscript.TestScript, _ bool, args []string) {
	text, err := strconv.Unquote(`"` + args[0] + `\n` + args[1] + `"`)
	ts.Check(err)
	name, label, _ := strings.Cut(text, "\n")
	opts := []dibs.Option{dibs.WithLabel(label)}
	if len(args) > 2 {
		opts = append(opts, dibs.WithShared())
	}
	client := connect(ts)
	lease, err := client.TryAcquire(context.Background(), name, opts...)
	ts.Check(err)
	status, err := client.Inspect(context.Background(), name)
	ts.Check(err)
	for _, holder := range status.Holders {
		if holder.Label == label {
			ts.Setenv("ID", holder.ID)
		}
	}
	ts.Setenv("TOKEN", strconv.FormatInt(lease.Token(), 10))
	ts.Defer(func() { _ = lease.Release(context.Background()) })
}

// queued NAME N waits until a lock has N waiters.
func queued(ts *testscript.TestScript, _ bool, args []string) {
	client := connect(ts)
	for giveUp := time.Now().Add(rig.Timeout); time.Now().Before(giveUp); time.Sleep(20 * time.Millisecond) {
		if status, _ := client.Inspect(context.Background(), args[0]); strconv.Itoa(len(status.Waiters)) == args[1] {
			return
		}
	}
	ts.Fatalf("%s never had %s waiters", args[0], args[1])
}

// until PATTERN PROGRAM ARGS... repeats a command until its output matches.
func until(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for giveUp := time.Now().Add(rig.Timeout); time.Now().Before(giveUp); time.Sleep(20 * time.Millisecond) {
		if ts.Check(ts.Exec(args[1], args[2:]...)); pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
	}
	ts.Fatalf("the output never matched %s", args[0])
}
