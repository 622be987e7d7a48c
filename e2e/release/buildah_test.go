//go:build linux

package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// buildah has a store of its own, needs no daemon or container runtime, and never pulls.
type buildah struct {
	path, dir string
}

// newBuildah ends the test if the system does not let it run a container.
func newBuildah(t *testing.T) buildah {
	b := buildah{rig.Need(t, "buildah"), rig.Dir(t)}
	// Without root, the store's files belong to IDs that only buildah can act as.
	t.Cleanup(func() {
		_ = b.command("rm", "--all").Run()
		_ = b.command("rmi", "--all", "--force").Run()
	})
	probe := b.buildArgs("probe", folderWith(t, "FROM scratch\nRUN [\"/bin/sh\", \"-c\", \":\"]\n"), hostPrograms()...)
	if output, err := b.command(probe...).CombinedOutput(); err != nil {
		rig.Lacking(t, "the right to run containers", "run the tests where buildah may mount: "+string(output))
	}
	return b
}

func (b buildah) spec(args ...string) rig.Spec {
	return rig.Spec{
		Path: b.path,
		Args: append([]string{"--storage-driver=vfs", "--root=" + filepath.Join(b.dir, "store"), "--runroot=" + filepath.Join(b.dir, "run")}, args...),
		Env:  []string{"BUILDAH_ISOLATION=chroot", "TMPDIR=" + b.dir},
	}
}

func (b buildah) command(args ...string) *exec.Cmd {
	spec := b.spec(args...)
	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Env = append(os.Environ(), spec.Env...)
	return cmd
}

func (b buildah) must(t *testing.T, args ...string) string {
	t.Helper()
	spec := b.spec(args...)
	return strings.TrimSpace(run(t, "", spec.Env, spec.Path, spec.Args...))
}

func (buildah) buildArgs(name, dir string, flags ...string) []string {
	return slices.Concat([]string{"build", "--pull-never", "--tag=" + name}, flags, []string{dir})
}

func (b buildah) build(t *testing.T, name, dir string, flags ...string) {
	t.Helper()
	b.must(t, b.buildArgs(name, dir, flags...)...)
}

// container makes one, and returns its name.
func (b buildah) container(t *testing.T, image string) string {
	t.Helper()
	return b.must(t, "from", "--pull-never", "--quiet", image)
}

// runArgs run a command in a container, with the image's user and environment.
func (buildah) runArgs(container string, flags []string, command ...string) []string {
	return slices.Concat([]string{"run"}, flags, []string{container, "--"}, command)
}

// folderWith makes a build context.
func folderWith(t *testing.T, dockerfile string) (dir string) {
	dir = t.TempDir()
	write(t, filepath.Join(dir, "Dockerfile"), dockerfile)
	return dir
}

// hostPrograms returns the flags that lend a container this host's shell and tools.
func hostPrograms() (flags []string) {
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if target, err := filepath.EvalSymlinks(dir); err == nil {
			flags = append(flags, "--volume="+target+":"+dir+":ro")
		}
	}
	return flags
}
