//go:build linux

package release

import (
	"crypto/rand"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// It keeps the compiler busy, so it does not run beside the tutorial.
func TestFromARelease(t *testing.T) {
	const version = "v1.2.3"
	r, name := copyOfLastCommit(t), throwawayName(t)
	r.sh(`grep -rlF --include='*.go' --include=go.mod --include=go.work ` + module + ` . | xargs sed -i 's|` + module + `|` + name + `|g'`)
	r.pinAfresh()
	remote, env := newRemote(t, name)
	r.run("git", "remote", "add", "origin", remote)
	u := user{t: t, env: env, library: name, modules: strings.Fields(r.run("go", "list", "-m"))}

	printed := r.run("make", "--no-print-directory", "release", "VERSION="+version)
	if refs := r.run("git", "ls-remote", "origin"); refs != "" {
		t.Fatalf("the release pushed:\n%s", refs)
	}
	// The workspace needs no tag to be public, and there is nothing left to pin or tidy.
	r.sh("make pin; scripts/tidy; git diff --exit-code")
	r.sh(printed[strings.LastIndex(printed, "\n")+1:])

	// Only the project's own packages are new to the build cache.
	bin, quickly := t.TempDir(), "-gcflags="+name+"/...=-N -l -dwarf=false -race=false"
	run(t, bin, append(env, "GOBIN="+bin), "go", "install", quickly, "-ldflags=-s -w", name+"/cmd/dibs@"+version)
	checkCommand(t, filepath.Join(bin, "dibs"), version)
	u.gets(version, version, version)
	u.gets("latest", version, version)

	r.sh("echo 'package dibs' >later.go")
	changed := r.commit()
	r.fails(checkPins, "later.go", pinAdvice)
	pinned := r.pin()
	r.sh(checkPins + "; git push origin main")
	u.gets(version, version, version)
	u.gets("latest", version, version)

	// The backends that the command now pins still require the release, and the later library has to win.
	u.gets("main", u.versionAt(pinned), u.versionAt(changed))
}

// throwawayName returns a module path for one test. Go's cache never forgets a version, so a
// made-up release must not have the real path. A cache of its own would compile all the clients again.
func throwawayName(t *testing.T) string {
	name := module + "-test-" + strings.ToLower(rand.Text())
	cache := strings.TrimSpace(run(t, root, nil, "go", "env", "GOMODCACHE"))
	t.Cleanup(func() {
		left, _ := filepath.Glob(filepath.Join(cache, name+"*"))
		left = append(left, filepath.Join(cache, "cache/download", name))
		clones, _ := filepath.Glob(filepath.Join(cache, "cache/vcs/*.info"))
		for _, info := range clones {
			if origin, _ := os.ReadFile(info); strings.HasSuffix(string(origin), name) {
				clone := strings.TrimSuffix(info, ".info")
				left = append(left, clone, clone+".lock", info)
			}
		}
		for _, dir := range left {
			_ = filepath.WalkDir(dir, func(file string, _ os.DirEntry, _ error) error { return os.Chmod(file, 0o755) })
			err := os.RemoveAll(dir)
			if err != nil {
				t.Error(err)
			}
		}
	})
	return name
}

// A user has only what was pushed.
type user struct {
	t       *testing.T
	env     []string
	library string
	modules []string
}

func (u user) run(dir string, args ...string) string {
	u.t.Helper()
	return run(u.t, dir, u.env, "go", args...)
}

func (u user) versionAt(commit string) string {
	return strings.TrimSpace(u.run(u.t.TempDir(), "list", "-m", "-f", "{{.Version}}", u.library+"@"+commit))
}

// gets checks, without compiling, that asking for a module at query gives it at version,
// and the project's other modules that it needs at pinned.
func (u user) gets(query, version, pinned string) {
	u.t.Helper()
	expect := func(what, output string, lines ...string) {
		u.t.Helper()
		for _, line := range lines {
			if !slices.Contains(strings.Split(output, "\n"), line) {
				u.t.Errorf("%s at %s does not give %s:\n%s", what, query, line, output)
			}
		}
	}

	list := []string{"list", "-m"}
	var all []string
	command := []string{u.library + "/cmd/dibs " + version, u.library + " " + pinned}
	for _, name := range u.modules {
		list, all = append(list, name+"@"+query), append(all, name+" "+version)
		if path.Dir(name) != u.library+"/backend" {
			continue
		}
		command = append(command, name+" "+pinned)
		dir := u.t.TempDir()
		write(u.t, filepath.Join(dir, "go.mod"), "module program\n")
		u.run(dir, "get", name+"@"+query)
		expect(name, u.run(dir, "list", "-m", name, u.library), name+" "+version, u.library+" "+pinned)
	}
	expect("every module", u.run(u.t.TempDir(), list...), all...)

	// The dry run shows the build information that the linker would get.
	plan := u.run(u.t.TempDir(), "install", "-n", u.library+"/cmd/dibs@"+query)
	var linked strings.Builder
	for _, match := range regexp.MustCompile(`\\n(?:mod|dep)\\t([^\\]+)\\t([^\\]+)`).FindAllStringSubmatch(plan, -1) {
		linked.WriteString(match[1] + " " + match[2] + "\n")
	}
	expect("the command", linked.String(), command...)
}
