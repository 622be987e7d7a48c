//go:build linux

package release

import (
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// unoptimised is in the GOFLAGS of the archive and of the image, so that they share one compilation.
const unoptimised = "'-gcflags=all=-N -l -dwarf=false'"

// publish puts the last commit in a repository with no tags, and returns the environment
// in which that stands in for the public one.
func publish(t *testing.T) (env []string, commit string) {
	needHistory(t)
	from := root
	// After a release the pins need its tags, and with those @latest would not be the last commit.
	if run(t, root, nil, "git", "tag", "--merged", "HEAD", "--list", "v[0-9]*") != "" {
		untagged := copyOfLastCommit(t)
		untagged.pinAfresh()
		from = untagged.dir
	}
	remote, env := newRemote(t, module)
	run(t, from, nil, "git", "push", "--no-verify", "--no-follow-tags", remote, "HEAD:refs/heads/main")
	return env, strings.TrimSpace(run(t, from, nil, "git", "rev-parse", "HEAD"))
}

func checkCommand(t *testing.T, program, version string) {
	t.Helper()
	dir := t.TempDir()
	if got := run(t, dir, nil, program, "--version"); !strings.Contains(got, version) {
		t.Errorf("the version is %q, and not %s", got, version)
	}
	if got := run(t, dir, nil, program, "run", "--url", "sqlite:locks.db", "job", "printenv", "DIBS_NAME"); got != "job\n" {
		t.Errorf("the job printed %q", got)
	}
}

// These take turns, since they share a repository in Go's cache. Outside the workspace
// the command has the library of the commit that its go.mod names.
func TestFromGit(t *testing.T) {
	t.Parallel()
	env, commit := publish(t)
	bin := t.TempDir()
	run(t, bin, append(env, "GOBIN="+bin), "go", "install", module+"/cmd/dibs@latest")
	checkCommand(t, filepath.Join(bin, "dibs"), commit[:12])

	t.Run("AServiceKeepsItsClients", func(t *testing.T) { testService(t, env) })
	t.Run("TheTutorialWorks", func(t *testing.T) { testTutorial(t, env, bin) })
}

func testService(t *testing.T, env []string) {
	dir := t.TempDir()
	clients := []string{"github.com/go-sql-driver/mysql@v1.9.3", "github.com/jackc/pgx/v5@v5.12.0", "github.com/redis/go-redis/v9@v9.24.0"}
	run(t, dir, env, "go", "mod", "init", "service")
	run(t, dir, env, "go", append([]string{"get"}, clients...)...)
	run(t, dir, env, "go", "get", module)
	source := strings.NewReplacer(
		"localhost:6379", redisrig.Start(t).Addr,
		"import (", "import (\n_ \""+module+"/backend/pglock\"\n_ \""+module+"/backend/mysqllock\"",
	).Replace(codeBlocks(t, "go")[0])
	write(t, filepath.Join(dir, "main.go"), source)
	run(t, dir, env, "go", "mod", "tidy")

	versions := run(t, dir, env, "go", "list", "-m", "-f", "{{.Path}}@{{.Version}}", "all")
	for _, client := range clients {
		if !strings.Contains(versions, client+"\n") {
			t.Errorf("the service no longer has %s:\n%s", client, versions)
		}
	}
	if got := run(t, dir, env, "go", "run", "."); !regexp.MustCompile(`selling one, with token [1-9]\d*\n.*<nil>\n$`).MatchString(got) {
		t.Errorf("the README's program printed %q", got)
	}
}

// It keeps the compiler busy, so it does not run beside the tutorial.
func TestFromTheArchive(t *testing.T) {
	releaser := rig.Need(t, "goreleaser")
	r := copyOfLastCommit(t)
	clone, home := r.dir, t.TempDir()
	// Only this system's archive, and not optimised, as each takes minutes to compile.
	config := regexp.MustCompile(`targets: .*`).ReplaceAllString(read(t, clone, ".goreleaser.yaml"), "targets: [linux_"+runtime.GOARCH+"]")
	config = strings.Replace(config, "GOFLAGS=", "GOFLAGS="+unoptimised+" ", 1)
	write(t, filepath.Join(clone, ".goreleaser.yaml"), config)
	r.commit()
	r.run("make", "release", "VERSION=v1.8.7")
	r.run("make", "dist", "RELEASER="+releaser)

	dist, name := filepath.Join(clone, "dist"), "dibs_v1.8.7_linux_"+runtime.GOARCH
	if got := run(t, dist, []string{"LC_ALL=C"}, "sha256sum", "--check", "checksums.txt"); got != name+".tar.gz: OK\n" {
		t.Errorf("the checksums give %q", got)
	}
	run(t, home, nil, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
	checkCommand(t, filepath.Join(home, name, "dibs"), "v1.8.7")
	for file, want := range map[string]string{
		"LICENSE": "MIT", "NOTICES": "github.com/spf13/cobra", "man/dibs.1": "DIBS_URL", "man/dibs-run.1": "nonblock",
		"completions/dibs.bash": "__start_dibs", "completions/_dibs": "#compdef dibs", "completions/dibs.fish": "complete -c dibs",
		"completions/dibs.ps1": "Register-ArgumentCompleter",
	} {
		if !strings.Contains(read(t, home, name, file), want) {
			t.Errorf("%s lacks %q", file, want)
		}
	}
}
