//go:build linux

package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// A repo is a throwaway git repository, whose tags harm nobody.
type repo struct {
	t   *testing.T
	dir string
	now time.Time // moves with each command, since dates order pseudo-versions
}

func newRepo(t *testing.T) *repo {
	r := &repo{t: t, dir: t.TempDir(), now: time.Date(2026, 1, 2, 3, 4, 5, 0, time.FixedZone("", -7*3600))}
	r.run("git", "init", "--initial-branch=main")
	return r
}

func needHistory(t *testing.T) {
	t.Helper()
	if exec.Command("git", "rev-parse", "HEAD").Run() != nil {
		rig.Lacking(t, "the project's history", "run the tests in a git clone")
	}
}

// copyOfLastCommit has that commit's files, not yet committed, and none of the project's tags.
func copyOfLastCommit(t *testing.T) *repo {
	needHistory(t)
	r, archive := newRepo(t), filepath.Join(t.TempDir(), "files.tar")
	run(t, root, nil, "git", "archive", "--output", archive, "HEAD")
	r.run("tar", "-xf", archive)
	return r
}

func (r *repo) env() []string {
	r.now = r.now.Add(time.Minute)
	return []string{
		"MAKEFLAGS=", "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1",
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_AUTHOR_DATE=2026-01-01T00:00:00Z",
		"GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com", "GIT_COMMITTER_DATE=" + r.now.Format(time.RFC3339),
	}
}

func (r *repo) run(program string, args ...string) string {
	r.t.Helper()
	return strings.TrimSpace(run(r.t, r.dir, r.env(), program, args...))
}

// fails runs a shell command that has to fail, and to print each of want.
func (r *repo) fails(command string, want ...string) {
	r.t.Helper()
	cmd := exec.CommandContext(r.t.Context(), "sh", "-c", command)
	cmd.Dir, cmd.Env = r.dir, append(os.Environ(), r.env()...)
	output, err := cmd.CombinedOutput()
	if err == nil {
		r.t.Fatalf("%s succeeded:\n%s", command, output)
	}
	for _, text := range want {
		if !strings.Contains(string(output), text) {
			r.t.Errorf("%s does not say %q:\n%s", command, text, output)
		}
	}
}

func (r *repo) sh(command string) string {
	r.t.Helper()
	return r.run("sh", "-e", "-c", command)
}

func (r *repo) commit() (hash string) {
	r.t.Helper()
	return r.sh("git add --all; git commit --quiet --allow-empty --message Change; git rev-parse HEAD")
}

func (r *repo) pin() (hash string) {
	r.t.Helper()
	r.run("make", "pin")
	return r.commit()
}

// pinAfresh commits a copy of the project. It pins twice, since the go.mod files of the
// first commit still have the project's own pins.
func (r *repo) pinAfresh() {
	r.t.Helper()
	r.commit()
	r.pin()
	r.pin()
}

// newRemote makes an empty repository, and returns the environment in which that stands
// in for the public one of a module.
func newRemote(t *testing.T, path string) (dir string, env []string) {
	dir = t.TempDir()
	run(t, dir, nil, "git", "init", "--bare", "--initial-branch=main")
	return dir, []string{
		"GOPRIVATE=" + path, "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + dir + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + path,
	}
}
