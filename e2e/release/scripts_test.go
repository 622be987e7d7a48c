//go:build linux

package release

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// smallProject has this checkout's scripts, and a library, a backend and a command that are pinned.
func smallProject(t *testing.T) *repo {
	r := newRepo(t)
	err := os.CopyFS(filepath.Join(r.dir, "scripts"), os.DirFS(filepath.Join(root, "scripts")))
	if err != nil {
		t.Fatal(err)
	}
	r.sh("mkdir -p store cmd sub/lua sub/testdata")
	for name, text := range map[string]string{
		"Makefile":       read(t, root, "Makefile"),
		"go.work":        "replace (\n\texample.com/lib v0.0.0 => ./\n\texample.com/lib/store v0.0.0 => ./store\n)\n",
		"go.mod":         "module example.com/lib\n",
		"lib.go":         "package lib\n",
		"sub/sub.go":     "package sub\n\n//go:embed lua/*.lua \"a page.md\"\nvar files embed.FS\n",
		"sub/lua/a.lua":  "return 1\n",
		"sub/lua/b.lua":  "return 2\n",
		"sub/a page.md":  "A page\n",
		"store/go.mod":   "module example.com/lib/store\n\nrequire example.com/lib v0.0.0-0\n",
		"store/store.go": "package store\n",
		"cmd/go.mod":     "module example.com/lib/cmd\n\nrequire (\n\texample.com/lib v0.0.0\n\texample.com/lib/store v0.0.0 // indirect\n)\n",
		"cmd/main.go":    "package main\n",
	} {
		write(t, filepath.Join(r.dir, name), text)
	}
	r.commit()
	r.pin()
	return r
}

const (
	checkPins = "make check-pins"
	pinAdvice = "Run make pin"
)

func TestAStalePinFailsUntilItIsRenewed(t *testing.T) {
	t.Parallel()
	for file, change := range map[string]string{
		"lib.go":         "echo // >>lib.go",
		"new_windows.go": "echo package lib >new_windows.go",
		"go.mod":         "echo require example.com/client v1.0.0 >>go.mod",
		"sub/lua/a.lua":  "echo >>sub/lua/a.lua",
		"sub/lua/b.lua":  "rm sub/lua/b.lua",
		"sub/a page.md":  "echo >>'sub/a page.md'",
		"sub/go.mod":     "echo module example.com/lib/sub >sub/go.mod",
		"store/store.go": "echo // >>store/store.go",
		"store/go.mod":   "echo require example.com/client v1.0.0 >>store/go.mod",
	} {
		t.Run(file, func(t *testing.T) {
			r := smallProject(t)
			r.sh(change)
			r.commit()
			r.fails(checkPins, "is stale", "    "+file+"\n", pinAdvice)
			r.pin()
			r.sh(checkPins)
		})
	}
}

func TestWhatNobodyGetsThroughAPinMayChange(t *testing.T) {
	t.Parallel()
	r := smallProject(t)
	r.sh("for file in README.md go.sum lib_test.go sub/testdata/main.go sub/lua/notes.txt store/store_test.go cmd/main.go cmd/go.mod; do echo // >>$file; done")
	r.commit()
	r.sh(checkPins)
}

func TestAPinThatGoWouldNotFollowFails(t *testing.T) {
	t.Parallel()
	t.Run("Rebased", func(t *testing.T) {
		r := smallProject(t)
		r.sh("git rebase --force-rebase --root")
		r.fails(checkPins, "is not in the history of HEAD", pinAdvice)
	})
	t.Run("BelowARelease", func(t *testing.T) {
		r := smallProject(t)
		r.sh("make release VERSION=v1.0.0; git revert --no-edit HEAD")
		r.fails(checkPins, "sorts below the release v1.0.0", pinAdvice)
	})
	t.Run("BelowAnEarlierPin", func(t *testing.T) {
		r := smallProject(t)
		r.now = r.now.AddDate(0, 0, -1)
		r.commit()
		r.pin()
		r.fails(checkPins, "which Go would prefer", pinAdvice)
		r.pin()
		r.sh(checkPins)
	})
	t.Run("WithoutItsTags", func(t *testing.T) {
		r := smallProject(t)
		r.sh("make release VERSION=v1.0.0")
		r.commit()
		r.pin()
		r.sh("git tag --delete v1.0.0 store/v1.0.0 cmd/v1.0.0")
		r.fails(checkPins, "is not Go's name for that commit", "git fetch --tags")
	})
	t.Run("TaggedByHand", func(t *testing.T) {
		r := smallProject(t)
		r.sh("git tag v1.0.0")
		r.fails(checkPins, "lacks the tag cmd/v1.0.0", "make release")
		r.sh("make release VERSION=v1.0.1; " + checkPins)
	})
	t.Run("Shallow", func(t *testing.T) {
		smallProject(t).fails(`git clone --depth 1 "file://$PWD" shallow && cd shallow && `+checkPins, "git fetch --unshallow")
	})
}

func TestAModuleThatIsNewSinceTheReleaseIsPinnedByItsOwnTags(t *testing.T) {
	t.Parallel()
	r := smallProject(t)
	r.sh("make release VERSION=v1.2.9; mkdir new; echo module example.com/lib/new >new/go.mod; echo require example.com/lib/new v0.0.0 >>cmd/go.mod")
	r.commit()
	r.pin()
	r.sh(checkPins)
	got := read(t, r.dir, "cmd/go.mod")
	for _, want := range []string{"lib v1.2.10-0.2026", "lib/store v1.2.10-0.2026", "lib/new v0.0.0-2026"} {
		if !strings.Contains(got, want) {
			t.Errorf("go.mod lacks %q:\n%s", want, got)
		}
	}
}

func TestAReleaseThatFailsChangesNothing(t *testing.T) {
	t.Parallel()
	const good, undone = "make release VERSION=v1.11.0", "was undone"
	hook := func(name, command string) string {
		return "mkdir -p .git/hooks; cd .git/hooks; printf '#!/bin/sh\\n%s\\n' '" + command + "' >" + name + "; chmod +x " + name
	}
	r := smallProject(t)
	r.sh("make release VERSION=v1.9.0; make release VERSION=v1.10.0")
	for _, c := range []struct{ setUp, command, want, tearDown string }{
		{command: "make release", want: "make release VERSION=vX.Y.Z"},
		{command: "VERSION=v1.11.0 make release", want: "make release VERSION=vX.Y.Z"},
		{command: "make release VERSION=1.11.0", want: "must look like v1.2.3"},
		{command: "make release VERSION=v1.11", want: "must look like v1.2.3"},
		{command: "make release VERSION=v1.011.0", want: "must look like v1.2.3"},
		{command: "make release VERSION=v1.11.0-rc.1", want: "must look like v1.2.3"},
		{command: "make release VERSION='v1.11.0 v1.12.0'", want: "must look like v1.2.3"},
		{command: "make release VERSION=v2.0.0", want: "ends in /v2"},
		{command: "make release VERSION=v1.10.0", want: "already exists"},
		{command: "make release VERSION=v1.9.1", want: "must be above v1.10.0"},
		{"echo // >>store/go.mod", good, "store/go.mod", "git checkout ."},
		{"touch forgotten.go", good, "forgotten.go", "rm forgotten.go"},
		{"git switch --detach", good, "HEAD is detached", "git switch main"},
		// These fail half-way: at the commit, just after it, and at the last tag.
		{hook("pre-commit", "exit 1"), good, undone, "rm .git/hooks/pre-commit"},
		{hook("post-commit", `kill "$(cat .git/pid)"`), "echo $$ >.git/pid; exec scripts/release v1.11.0", undone, "rm .git/hooks/post-commit"},
		{"git tag store/v1.11.0/in-the-way", good, undone, "git tag --delete store/v1.11.0/in-the-way"},
	} {
		const state = "git show-ref --head; git status --porcelain; git diff HEAD"
		r.sh(c.setUp)
		before := r.sh(state)
		r.fails(c.command, c.want)
		if after := r.sh(state); after != before {
			t.Fatalf("%s\n%s changed\n%s\nto\n%s", c.setUp, c.command, before, after)
		}
		r.sh(c.tearDown)
	}
	r.sh(good)
}
