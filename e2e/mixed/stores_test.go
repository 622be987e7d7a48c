package mixed

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	_ "github.com/dibs/dibs/backend/etcdlock"
	_ "github.com/dibs/dibs/backend/kubelock"
	_ "github.com/dibs/dibs/backend/natslock"
	"github.com/dibs/dibs/internal/testkit/released"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/rig/natsrig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
	"github.com/dibs/dibs/internal/testkit/rig/zkrig"
)

// store is one way to keep locks on running servers.
type store struct {
	name string
	url  string // with SPACE for a word that sets one test's locks apart

	// prepare sets one test's locks apart where the URL cannot. That lasts until the next call.
	prepare func(*testing.T)

	// restart is a crash that may lose writes. It does lose those after snapshot, if that is set.
	snapshot, restart func()

	unordered, noShared, noPermits, noTickets bool
	notInFirst                                bool // the first release lacks its backend
	ticketsAreNew                             bool // no release has tickets on it
}

func (s store) urlOf(t *testing.T, space string) string {
	if s.prepare != nil {
		s.prepare(t)
	}
	return strings.Replace(s.url, "SPACE", space, 1)
}

// steady keeps a loaded machine from causing failovers.
var steady = redisrig.Options{FailAfter: time.Minute}

var servers = map[string]func(*testing.T) []store{
	"redis": func(t *testing.T) []store {
		server := redisrig.Start(t)
		save := func() { server.Must("SAVE") }
		return []store{
			{name: "scripts", url: server.URL() + "?prefix=SPACE:", snapshot: save, restart: server.Restart},
			{
				name: "no-scripts", url: server.URL() + "?prefix=plain-SPACE:&scripts=off", snapshot: save, restart: server.Restart,
				unordered: true, noShared: true, noPermits: true, noTickets: true,
			},
		}
	},
	"sentinel": func(t *testing.T) []store {
		return []store{{name: "replicas", url: redisrig.StartSentinel(t, steady).URL() + "?prefix=SPACE:&replicas=1"}}
	},
	"cluster": func(t *testing.T) []store {
		base := redisrig.StartCluster(t, steady).URL()
		return []store{
			{name: "spread", url: base + "?prefix=SPACE:"},
			{name: "hash-tag", url: base + "?prefix=" + url.QueryEscape("{SPACE}:")},
		}
	},
	"redlock": func(t *testing.T) []store {
		nodes := []string{redisrig.Start(t).Addr, redisrig.Start(t).Addr, redisrig.Start(t).Addr}
		return []store{{name: "three", url: "redlock://" + strings.Join(nodes, ",") + "?prefix=SPACE:&node_timeout=1s", unordered: true, noPermits: true, noTickets: true}}
	},
	"postgres": func(t *testing.T) []store {
		server := pgrig.Start(t, "fsync=off")
		return []store{{name: "table", url: server.URL() + "?table=SPACE", restart: server.Restart}}
	},
	"mysql": func(t *testing.T) []store {
		server := mysqlrig.Start(t, "--innodb-flush-log-at-trx-commit=2")
		return []store{{name: "table", url: server.URL() + "?table=SPACE", restart: server.Restart}}
	},
	"zookeeper": func(t *testing.T) []store {
		return []store{{name: "root", url: zkrig.Start(t).URL() + "/SPACE", noTickets: true}}
	},
	"etcd": func(t *testing.T) []store {
		return []store{{name: "prefix", url: etcdrig.Start(t).URL() + "/SPACE", ticketsAreNew: true, notInFirst: true}}
	},
	"kubernetes": func(t *testing.T) []store {
		// An upgrade must not need more rights than an administrator gave the release.
		role, err := os.ReadFile(filepath.Join(released.Unpack(t, released.Commits[1]), "backend/kubelock/deploy/role.yaml"))
		must(t, err)
		server := kuberig.Start(t)
		return []store{{name: "namespace", url: "k8s://", notInFirst: true, prepare: func(t *testing.T) {
			must(t, os.Rename(server.Namespace(t, string(role)).Kubeconfig(t, server.Addr), os.Getenv("KUBECONFIG")))
		}}}
	},
	"nats": func(t *testing.T) []store {
		server := natsrig.Start(t)
		return []store{{name: "bucket", url: server.URL() + "/SPACE", snapshot: server.Snapshot, restart: server.Forget, notInFirst: true}}
	},
	"sqlite": func(t *testing.T) []store {
		return []store{{name: "file", url: "sqlite://" + filepath.Join(rig.Dir(t), "SPACE.db")}}
	},
}
