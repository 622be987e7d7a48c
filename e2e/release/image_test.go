//go:build linux

package release

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
)

const (
	imageVersion = "v1.8.7"
	imageCommand = "/usr/local/bin/dibs"
)

// buildImage builds the Dockerfile as "dibs", and returns a folder with the image's files. In place of
// Go's public image it has this host's Go and caches, and caFile as its only certificate.
func buildImage(t *testing.T, b buildah, caFile string) (files string) {
	base := folderWith(t, `FROM scratch
COPY ca.crt /etc/ssl/certs/ca-certificates.crt
ENV PATH=/host/GOROOT/bin:/usr/bin:/bin GOMODCACHE=/host/GOMODCACHE GOCACHE=/host/GOCACHE GOTMPDIR=/src GOPROXY=off
ENV GOFLAGS="`+unoptimised+`"
`)
	write(t, filepath.Join(base, "ca.crt"), read(t, caFile))
	b.build(t, "localhost/go", base)

	files = t.TempDir()
	flags := append(hostPrograms(), "--build-arg=GO_IMAGE=localhost/go", "--build-arg=VERSION="+imageVersion, "--output=type=local,dest="+files)
	for name, access := range map[string]string{"GOROOT": "ro", "GOMODCACHE": "ro", "GOCACHE": "rw"} {
		flags = append(flags, "--volume="+strings.TrimSpace(run(t, root, nil, "go", "env", name))+":/host/"+name+":"+access)
	}
	b.build(t, "dibs", root, flags...)
	return files
}

// It keeps the compiler busy, so it does not run beside the tutorial.
func TestTheImage(t *testing.T) {
	b, server := newBuildah(t), kuberig.Start(t)
	notices := filepath.Join(t.TempDir(), "NOTICES")
	env := []string{"CGO_ENABLED=0", "GOFLAGS=" + unoptimised + " -trimpath -buildvcs=false"}
	run(t, root, env, "scripts/notices", notices) // also downloads the modules, which the image's build cannot
	files := buildImage(t, b, server.CAFile)
	container := b.container(t, "dibs")

	program := t.TempDir()
	run(t, "", env, "go", "build", "-o", program, "./testdata/indexer")
	inImage := func(t *testing.T, flags []string, args ...string) string {
		t.Helper()
		return b.must(t, b.runArgs(container, flags, append([]string{"dibs"}, args...)...)...)
	}

	t.Run("HasTheStaticCommandAndItsLicences", func(t *testing.T) {
		command, err := elf.Open(files + imageCommand)
		if err != nil {
			t.Fatal(err)
		}
		defer command.Close()
		if slices.ContainsFunc(command.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Error("the command needs a dynamic loader")
		}
		if got := inImage(t, nil, "--version"); got != "dibs version "+imageVersion {
			t.Errorf("the version is %q", got)
		}
		for name, want := range map[string]string{"LICENSE": read(t, root, "LICENSE"), "NOTICES": read(t, notices)} {
			if read(t, files, "usr/share/doc/dibs", name) != want {
				t.Errorf("%s is not that of the archives", name)
			}
		}
	})

	t.Run("RunsTheCommandAsAUserThatIsNotRoot", func(t *testing.T) {
		if got := b.must(t, "inspect", "--type=image", "--format={{.OCIv1.Config.User}} {{.OCIv1.Config.Entrypoint}}", "dibs"); got != "65532:65532 ["+imageCommand+"]" {
			t.Errorf("the user and the entry point are %q", got)
		}
		// The image has no files of time zones.
		got := inImage(t, []string{"--volume=" + program + "/indexer:/indexer:ro"}, "once", "--url=sqlite:/tmp/locks.db", "--cron=@daily", "--zone=Asia/Tokyo", "job", "/indexer")
		if got != "65532:65532 holds job" {
			t.Errorf("the job printed %q", got)
		}
	})

	t.Run("RefusesALockThatCoversOnlyItself", func(t *testing.T) {
		output, err := b.command(b.runArgs(container, nil, "dibs", "run", "job", "dibs", "--version")...).CombinedOutput()
		if err == nil || !strings.Contains(string(output), "the local store needs a state folder") {
			t.Errorf("with no DIBS_URL it gives %v: %s", err, output)
		}
	})

	t.Run("TrustsItsCertificates", func(t *testing.T) {
		namespace := server.Namespace(t, kuberig.Manifest(t, "role.yaml"))
		config := filepath.Join(t.TempDir(), "config")
		write(t, config, regexp.MustCompile(`, certificate-authority: ".*?"`).ReplaceAllString(read(t, namespace.Kubeconfig(t, server.Addr)), ""))
		flags := []string{"--volume=" + config + ":/config:ro", "--env=KUBECONFIG=/config", "--env=DIBS_URL=k8s://"}
		if got := inImage(t, flags, "run", "job", "dibs", "show", "job"); !strings.Contains(got, "holding") {
			t.Errorf("the job printed %q", got)
		}
	})

	t.Run("SuitsCopyFrom", func(t *testing.T) {
		recipe := regexp.MustCompile("(?s)```dockerfile\nFROM \\S+(.*?)```").FindStringSubmatch(read(t, root, "docs/backends/kubernetes.md"))[1]
		write(t, filepath.Join(program, "Dockerfile"), "FROM scratch"+recipe)
		b.build(t, "indexer", program)
		p := podOf(t, server.Namespace(t, kuberig.Manifest(t, "role.yaml")), "deployment.yaml")
		if got := b.must(t, b.runArgs(b.container(t, "indexer"), p.flags, append(p.Command, "indexer")...)...); got != "65532:65532 holds indexer" {
			t.Errorf("the user's program printed %q", got)
		}
	})

	t.Run("NeedsNoInit", func(t *testing.T) { testAsInit(t, files+imageCommand) })
	t.Run("RunsTheCronJob", func(t *testing.T) { testCronJob(t, b, server) })
	t.Run("RunsTheDeployment", func(t *testing.T) { testDeployment(t, b, server) })
}

// testAsInit does without buildah, whose chroot has the host's PIDs.
func testAsInit(t *testing.T, command string) {
	const job = `test $PPID = 1 || exit 9
		trap 'echo forwarded; exit' TERM
		orphan=$(sleep 0.1 >&- & echo $!)
		while test -e /proc/$orphan; do sleep 0.05; done
		kill 1
		while :; do sleep 0.05; done`
	args := []string{"--pid", "--kill-child", "--mount-proc", command, "run", "--url=sqlite:locks.db", "--max-hold=" + rig.Timeout.String(), "job", "sh", "-c", job}
	if os.Geteuid() != 0 {
		args = slices.Insert(args, 0, "--map-root-user")
	}
	if got := run(t, t.TempDir(), nil, "unshare", args...); got != "forwarded\n" {
		t.Errorf("the job printed %q", got)
	}
}

// No test pulls Go's image, so none would notice that it is too old.
func TestTheImageIsBuiltWithTheWorkspacesGo(t *testing.T) {
	version := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(read(t, root, "go.work"))[1]
	if !strings.Contains(read(t, root, "Dockerfile"), "/golang:"+version+"-") {
		t.Errorf("the Dockerfile does not start from Go %s", version)
	}
}
