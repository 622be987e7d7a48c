package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// newProgram makes a module that uses this checkout, away from it.
func newProgram(t *testing.T, source string) (dir string) {
	t.Helper()
	checkout, err := filepath.Abs(root)
	if err != nil {
		t.Fatal(err)
	}
	dir = t.TempDir()
	for name, content := range map[string]string{
		"go.mod":  fmt.Sprintf("module program\n\nrequire %s v0.0.0\n\nreplace %[1]s => %q\n", module, checkout),
		"go.sum":  read(t, root, "go.sum"), // tidy prunes it
		"main.go": source,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	run(t, dir, nil, "go", "mod", "tidy")
	return dir
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func run(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return string(output)
}

func TestAProgramGetsOnlyItsOwnStoresClient(t *testing.T) {
	t.Parallel()
	const redis, sqlite, pgx, mysql, zk, otel = "redis/go-redis", "modernc.org/sqlite", "jackc/pgx", "go-sql-driver/mysql", "go-zookeeper/zk", "opentelemetry"
	for pkg, own := range map[string]string{
		"backend/memlock": "", "backend/sqlitelock": sqlite, "backend/redislock": redis, "backend/redlock": redis,
		"backend/pglock": pgx, "backend/mysqllock": mysql, "backend/zklock": zk,
		"guard/sqlguard": "", "guard/redisguard": redis, "idempotency": "", "dibsotel": otel,
	} {
		sums := read(t, newProgram(t, fmt.Sprintf("package main\n\nimport (\n_ %q\n_ %q\n)\n\nfunc main() {}\n", module, module+"/"+pkg)), "go.sum")
		for _, client := range []string{redis, sqlite, pgx, mysql, zk, otel, "spf13/cobra"} {
			if has := strings.Contains(sums, client); has != (client == own) {
				t.Errorf("with %s, whether go.sum has %s is %v", pkg, client, has)
			}
		}
	}
}

func TestTheRootNeedsOnlyTheStandardLibraryAndTheModuleNoReplace(t *testing.T) {
	t.Parallel()
	for pkg := range strings.FieldsSeq(run(t, root, nil, "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", ".")) {
		if !strings.HasPrefix(pkg, module) {
			t.Errorf("package dibs imports %s", pkg)
		}
	}
	if strings.Contains(read(t, root, "go.mod"), "replace") {
		t.Error("go install refuses a module with a replace directive")
	}
}
