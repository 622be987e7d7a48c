package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

// The recipes of docs/pipelines.md run here as the page has them. Their scripts run in bash, with the variables and in the order
// that GitHub and GitLab document. Neither service's own runner takes part.

// run is one run of a pipeline.
type run struct {
	*world
	id        string
	cancelled chan struct{}
	result    chan string // success or failure
}

// service runs a recipe, and returns whether it succeeded.
type service func(r *run, recipe []byte) bool

func (w *world) program(name, text string) {
	w.Helper()
	if err := os.WriteFile(filepath.Join(w.dir, name), []byte("#!/bin/sh\n"+text+"\n"), 0o755); err != nil {
		w.Fatal(err)
	}
}

// newSite is a world whose programs note their runs in the file log. A file RUN.PROGRAM says what one does then.
func newSite(t *testing.T) *world {
	w := newWorld(t, "")
	for _, name := range []string{"deploy", "smoke-test", "roll-back"} {
		w.program(name+".sh", fmt.Sprintf(`dibs run -n staging-db echo "$RUN %[1]s" >>log; [ ! -e "$RUN.%[1]s" ] || . "./$RUN.%[1]s"`, name))
	}
	return w
}

func (w *world) push(s service, recipe, id string) *run {
	r := &run{w, id, make(chan struct{}), make(chan string, 1)}
	go func() {
		succeeded := s(r, []byte(recipe))
		r.result <- map[bool]string{true: "success", false: "failure"}[succeeded]
	}()
	return r
}

func (r *run) isCancelled() bool {
	select {
	case <-r.cancelled:
		return true
	default:
		return false
	}
}

func (r *run) ends(want string) {
	r.Helper()
	if got := <-r.result; got != want {
		r.Fatalf("run %s ended in %s, want %s; it printed:\n%s", r.id, got, want, r.read(r.id+".output"))
	}
}

// bash runs a script. If the run is cancelled meanwhile, it calls interrupt, unless that is nil.
func (r *run) bash(script string, env map[string]string, interrupt func(shell int)) bool {
	cmd := r.command(r.Context(), "bash", "-e", "-o", "pipefail", "-c", "exec >>$RUN.output 2>&1\n"+script+"\n:")
	cmd.Env = append(slices.Clone(cmd.Env), "RUN="+r.id)
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if err := cmd.Start(); err != nil {
		r.Error(err)
		return false
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	if interrupt != nil {
		select {
		case <-r.cancelled:
			interrupt(cmd.Process.Pid)
		case err := <-done:
			return err == nil
		}
	}
	return <-done == nil
}

func github(r *run, recipe []byte) bool {
	var workflow struct {
		Env  map[string]string
		Jobs map[string]struct {
			Steps []struct{ ID, If, Run string }
		}
	}
	expressions := strings.NewReplacer("${{ github.repository }}", "shop/site", "${{ github.run_id }}", r.id)
	if err := yaml.Unmarshal([]byte(expressions.Replace(string(recipe))), &workflow); err != nil {
		r.Error(err)
	}
	delete(workflow.Env, "DIBS_URL") // the world has it
	workflow.Env["RUNNER_TEMP"] = r.TempDir()
	failed, succeeded := false, map[string]bool{}
	for _, step := range workflow.Jobs["deploy"].Steps {
		due, known := map[string]bool{
			"":         !failed && !r.isCancelled(),
			"always()": true,
			"failure() && steps.lock.outcome == 'success'": failed && succeeded["lock"],
		}[step.If]
		interrupt := func(shell int) { _ = syscall.Kill(shell, syscall.SIGINT) }
		if step.If == "always()" {
			interrupt = nil
		}
		if !known {
			r.Errorf("the condition %q is unknown", step.If)
		} else if due && step.Run != "" {
			succeeded[step.ID] = r.bash(step.Run, workflow.Env, interrupt)
			failed = failed || !succeeded[step.ID] && !r.isCancelled()
		}
	}
	return !failed && !r.isCancelled()
}

func gitlab(r *run, recipe []byte) bool {
	type job struct {
		Script      []string
		AfterScript []string `yaml:"after_script"`
	}
	var pipeline struct {
		Variables      map[string]string
		Deploy, Verify job
	}
	if err := yaml.Unmarshal(recipe, &pipeline); err != nil {
		r.Error(err)
	}
	delete(pipeline.Variables, "DIBS_URL") // a CI/CD variable overrides it
	env := map[string]string{"CI_PROJECT_PATH": "shop/site", "CI_PIPELINE_ID": r.id}
	for name, value := range pipeline.Variables {
		env[name] = os.Expand(value, func(name string) string { return env[name] })
	}
	for _, job := range []job{pipeline.Deploy, pipeline.Verify} {
		succeeded := r.bash(strings.Join(job.Script, "\n"), env, func(shell int) { _ = syscall.Kill(-shell, syscall.SIGTERM) })
		env["CI_JOB_STATUS"] = map[bool]string{true: "success", false: "failed"}[succeeded]
		if r.isCancelled() {
			env["CI_JOB_STATUS"] = "canceled"
		}
		r.bash(strings.Join(job.AfterScript, "\n"), env, nil)
		if env["CI_JOB_STATUS"] != "success" {
			return false
		}
	}
	return true
}

// onEachService runs a test with a function that starts a run of that service's recipe.
func onEachService(t *testing.T, test func(w *world, push func(id string) *run)) {
	t.Parallel()
	for i, s := range []service{github, gitlab} {
		t.Run([]string{"github", "gitlab"}[i], func(t *testing.T) {
			t.Parallel()
			w := newSite(t)
			recipe := w.blocks("pipelines.md", "yaml")[i]
			test(w, func(id string) *run { return w.push(s, recipe, id) })
			w.start("dibs", "run", "-n", "staging", "--and", "staging-db", "true").exits(0)
		})
	}
}

func (w *world) wantLog(lines ...string) {
	w.Helper()
	if got := w.read("log"); got != strings.Join(lines, "\n") {
		w.Errorf("the log is:\n%s\nwant %q", got, lines)
	}
}

// recipeWith returns the page's one shell recipe that has all of these words.
func (w *world) recipeWith(words ...string) string {
	w.Helper()
	found := slices.DeleteFunc(w.blocks("pipelines.md", "sh"), func(block string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(block, word) })
	})
	if len(found) != 1 {
		w.Fatalf("the recipes with %q are %q", words, found)
	}
	return found[0]
}

func TestARunThatFailsRollsBackBeforeTheNextDeploys(t *testing.T) {
	onEachService(t, func(w *world, push func(string) *run) {
		w.write("1.smoke-test", "until [ -e fail ]; do sleep 0.05; done; exit 1")
		first := push("1")
		w.awaitLog("1 smoke-test")
		second := push("2")
		w.awaitClaims("staging", 1, 1)
		w.write("fail", "")
		first.ends("failure")
		second.ends("success")
		w.wantLog("1 deploy", "1 smoke-test", "1 roll-back", "2 deploy", "2 smoke-test")
	})
}

func TestARunThatIsCancelledLeavesNoLockAndNoPlace(t *testing.T) {
	onEachService(t, func(w *world, push func(string) *run) {
		w.write("1.deploy", "trap 'sleep 0.3; echo 1 ended >>log; exit 1' INT TERM; echo 1 working >>log; while :; do sleep 0.05; done")
		working := push("1")
		w.awaitLog("1 working")
		waiting := push("2")
		w.awaitClaims("staging", 1, 1)
		close(waiting.cancelled)
		waiting.ends("failure")
		w.awaitClaims("staging", 1, 0)
		next := push("3")
		w.awaitClaims("staging", 1, 1)
		close(working.cancelled)
		working.ends("failure")
		next.ends("success")
		w.wantLog("1 deploy", "1 working", "1 ended", "3 deploy", "3 smoke-test")
	})
}

func TestAfterAFreezeOnlyTheNewestRunDeploys(t *testing.T) {
	onEachService(t, func(w *world, push func(string) *run) {
		w.shell(w.recipeWith("acquire --owner freeze")).exits(0)
		older := push("1")
		w.awaitClaims("staging", 1, 1)
		newer := push("2")
		older.ends("failure")
		if output := w.read("1.output"); !strings.Contains(output, `superseded`) || !strings.Contains(output, "shop/site/2") {
			w.Errorf("the older run printed %q", output)
		}
		w.shell("dibs ls").exits(0).says("frozen until Monday")
		w.absent("log")
		w.shell(w.recipeWith("release --owner freeze")).exits(0)
		newer.ends("success")
		w.wantLog("2 deploy", "2 smoke-test")
	})
}

func TestTheFirstExamplesOfPipelinesRun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.shell(w.recipeWith("TICKET=")).exits(0).says("deploying")
	w.shell(w.recipeWith("release-42")).exits(0)
	w.shell(w.recipeWith("run --supersede")).exits(0).says("deploying")
}

func TestAtMostTwoOfTenHostsRebootAtATime(t *testing.T) {
	t.Parallel()
	w := newWorld(t, etcdrig.Start(t).URL())
	self, _ := exec.LookPath("dibs")
	w.env = append(w.env, "PATH="+w.dir+":"+filepath.Dir(self)+":/usr/bin:/bin")
	w.program("hostname", "echo $HOST")
	w.program("systemctl", "echo $HOST down >>log")
	reboot, booted := w.recipeWith("systemctl reboot"), w.recipeWith("--if-held reboot")

	// Each host boots once before the roll-out, and runs the script twice, as after a crash in it.
	var hosts []*process
	for i := range 10 {
		hosts = append(hosts, w.shell(fmt.Sprintf("export HOST=host%d\n%s%s%suntil [ -e go ]; do sleep 0.05; done; echo $HOST up >>log\n%s", i, booted, reboot, reboot, booted)))
	}
	w.awaitClaims("reboot", 2, 8)
	rig.Eventually(w, "two hosts have run the script twice", func() error {
		if log := w.read("log"); strings.Count(log, "down") != 4 {
			return fmt.Errorf("the log is %q", log)
		}
		return nil
	})
	w.write("go", "")
	for _, host := range hosts {
		host.exits(0).says("")
	}
	w.awaitClaims("reboot", 0, 0)

	down, rebooted := map[string]bool{}, 0
	for line := range strings.Lines(w.read("log")) {
		host, state, _ := strings.Cut(strings.TrimSpace(line), " ")
		if down[host] = true; state == "up" {
			delete(down, host)
			rebooted++
		}
		if len(down) > 2 {
			t.Fatalf("%v were down together", down)
		}
	}
	if rebooted != len(hosts) {
		t.Errorf("%d hosts rebooted", rebooted)
	}
}
