//go:build unix

package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
)

// host is a world with the recipes' programs in its folder. Each notes its run in a file.
func host(t *testing.T) *world {
	w := newWorld(t, "")
	self, err := exec.LookPath("dibs")
	if err == nil {
		err = os.Symlink(self, filepath.Join(w.dir, "dibs"))
	}
	for _, program := range []string{"report", "sync-feeds", "indexer"} {
		err = cmp.Or(err, os.WriteFile(filepath.Join(w.dir, program), []byte("#!/bin/sh\necho \"ran $DIBS_PERIOD\" >>$0.runs\n"), 0o755))
	}
	if err != nil {
		t.Fatal(err)
	}
	return w
}

// recipes returns the code blocks of a language, with their programs in the world's folder.
func (w *world) recipes(language string) (blocks []string) {
	for _, block := range w.blocks("recipes.md", language) {
		blocks = append(blocks, strings.ReplaceAll(block, "/usr/local/bin", w.dir))
	}
	return blocks
}

// onThreeHosts runs a command line three times at once.
func (w *world) onThreeHosts(line string) {
	w.Helper()
	for _, p := range []*process{w.shell(line), w.shell(line), w.shell(line)} {
		p.exits(0).says("")
	}
}

// wantOneRunATick allows for a tick that comes while the hosts start.
func (w *world) wantOneRunATick(ending string) {
	w.Helper()
	runs := strings.Split(w.read("report.runs"), "\n")
	if len(runs) > 2 || len(slices.Compact(slices.Clone(runs))) < len(runs) || !regexp.MustCompile(ending+"$").MatchString(runs[0]) {
		w.Errorf("the report %q", runs)
	}
}

func TestTheCrontabRecipe(t *testing.T) {
	t.Parallel()
	w := host(t)
	crontab := w.recipes("crontab")[0]
	w.env = append(w.env, regexp.MustCompile(`PATH=.*`).FindString(crontab), "TZ=UTC")
	for _, job := range regexp.MustCompile(`(?m)^((?:[\d*/]+ ){4}[\d*/]+) +(.*)`).FindAllStringSubmatch(crontab, -1) {
		if strings.Contains(job[2], " once ") && !strings.Contains(job[2], "--cron '"+job[1]+"'") {
			t.Errorf("the schedules differ in %q", job[0])
		}
		w.onThreeHosts(job[2])
	}
	w.wantOneRunATick("T06:00:00Z")
	w.read("sync-feeds.runs")
}

func TestTheSystemdRecipes(t *testing.T) {
	t.Parallel()
	w := host(t)
	verify := []string{rig.Need(t, "systemd-analyze"), "verify", "--man=no", "--recursive-errors=no"}
	for _, unit := range w.recipes("ini") {
		name := strings.Fields(unit)[1]
		w.write(name, unit)
		verify = append(verify, "./"+name)
		if start := regexp.MustCompile(`ExecStart=(.*)`).FindStringSubmatch(unit); start != nil {
			w.onThreeHosts(start[1])
		}
	}
	w.start(verify...).exits(0).says("")
	w.wantOneRunATick(`T06:00:00\+0[12]:00`)
	if runs := strings.Count(w.read("indexer.runs"), "ran"); runs != 3 {
		t.Errorf("%d of three standbys took over", runs)
	}
	// systemd hears only the unit's main process unless told, and gives up on a standby after 90 s.
	for _, setting := range []string{"Type=notify", "NotifyAccess=all", "TimeoutStartSec=infinity", "KillMode=mixed"} {
		if !strings.Contains(w.read("indexer.service"), setting) {
			t.Errorf("the standby's unit lacks %s", setting)
		}
	}
}

// testManifests runs the containers' commands with the account of the manifests' Role, and with a user's program as args.
func testManifests(t *testing.T, kubeconfig string) {
	w := host(t)
	w.env = append(w.env, "DIBS_URL=k8s://", "KUBECONFIG="+kubeconfig, "PATH="+w.dir)
	for name, program := range map[string]string{"cronjob.yaml": "report", "deployment.yaml": "indexer"} {
		words := regexp.MustCompile(`command: \[(.*)\]`).FindStringSubmatch(kuberig.Manifest(t, name))[1]
		w.onThreeHosts(strings.ReplaceAll(words, ", ", " ") + " " + program)
	}
	w.wantOneRunATick(":00:00Z")
	w.read("indexer.runs")
}
