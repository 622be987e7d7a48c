// Package released builds programs from the commits that were released.
package released

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// First has no tickets and no OncePer, and no backend for etcd, Kubernetes or NATS.
const First = "14aebea"

// Commits are those that this checkout has to share a store with, oldest first.
var Commits = []string{First, "a85c4d5"}

// Build compiles a program inside a release, with Go files of this checkout in the place
// of the release's. Each key of replace is a file or a folder there, and its value one here.
// All paths are from the top of the repository.
//
// It uses the caller's own flags, so that the stores' client libraries are not compiled again.
func Build(t rig.T, commit, mainPackage string, replace map[string]string) (program string) {
	source, here, out := Unpack(t, commit), checkout(t), rig.Dir(t)
	files := map[string]string{}
	for theirs, ours := range replace {
		theirs, ours = filepath.Join(source, theirs), filepath.Join(here, ours)
		for _, file := range goFiles(t, theirs) {
			files[file] = "" // deleted
		}
		for _, file := range goFiles(t, ours) {
			files[theirs+strings.TrimPrefix(file, ours)] = file
		}
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": files})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(out, "overlay.json"), overlay, 0o644))

	program = filepath.Join(out, "guest.exe")
	args := []string{"build", "-buildvcs=false", "-ldflags=-s -w", "-overlay", filepath.Join(out, "overlay.json"), "-o", program}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	rig.Run(t, rig.Spec{Path: "go", Args: append(args, "./"+mainPackage), Dir: source, Env: []string{"GOWORK=auto"}})
	return program
}

// goFiles lists the Go files at or below a path, which need not exist.
func goFiles(t rig.T, root string) (files []string) {
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(path) == ".go" {
			files = append(files, path)
		}
		return err
	})
	if !errors.Is(err, fs.ErrNotExist) {
		must(t, err)
	}
	return files
}

func checkout(t rig.T) string {
	top, err := exec.Command("git", "rev-parse", "--show-toplevel").Output()
	must(t, err)
	return strings.TrimSpace(string(top))
}

// Unpack returns a folder with a release's source. It is always the same one,
// because Go's build cache goes by the path.
func Unpack(t rig.T, commit string) string {
	if exec.Command("git", "cat-file", "-e", commit+"^{commit}").Run() != nil {
		rig.Lacking(t, "commit "+commit, "run the tests in a git clone with its full history")
	}
	cache, err := os.UserCacheDir()
	must(t, err)
	source := filepath.Join(cache, "dibs-releases", commit)
	if _, err := os.Stat(source); err == nil {
		return source
	}
	must(t, os.MkdirAll(filepath.Dir(source), 0o755))
	partial, err := os.MkdirTemp(filepath.Dir(source), "partial")
	must(t, err)
	defer os.RemoveAll(partial)
	archive := filepath.Join(rig.Dir(t), "source.tar")
	rig.Run(t, rig.Spec{Path: "git", Args: []string{"archive", "--output", archive, commit}, Dir: checkout(t)})
	rig.Run(t, rig.Spec{Path: "tar", Args: []string{"-xf", archive}, Dir: partial})
	if err := os.Rename(partial, source); !os.IsExist(err) { // another run may have been faster
		must(t, err)
	}
	return source
}

func must(t rig.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
