//go:build unix

package release

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func codeBlocks(t *testing.T, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(t, root, "README.md"), -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("the README has no %s block", language)
	}
	return blocks
}

func TestTheReadmesCodeCompiles(t *testing.T) {
	t.Parallel()
	for _, source := range codeBlocks(t, "go") {
		run(t, newProgram(t, source), nil, "go", "build")
	}
}

func TestTheReadmesCommandsRun(t *testing.T) {
	t.Parallel()
	bin := t.TempDir()
	env := []string{"GOBIN=" + bin, "PATH=" + bin + ":" + os.Getenv("PATH"), "XDG_STATE_HOME=" + t.TempDir(), "DIBS_URL=local"}
	// This checkout stands in for the latest release, and make only says what it would do.
	here := strings.NewReplacer("go get ", "go list ", "@latest", "", "make ", "make -n ")
	for _, block := range codeBlocks(t, "sh") {
		run(t, root, env, "sh", "-e", "-c", here.Replace(block))
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([^):#]+)[)#]`)
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		pages, _ := filepath.Glob(filepath.Join(root, pattern))
		for _, page := range pages {
			prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(read(t, page), "")
			for _, match := range link.FindAllStringSubmatch(prose, -1) {
				if _, err := os.Stat(filepath.Join(filepath.Dir(page), match[1])); err != nil {
					t.Errorf("%s: %v", page, err)
				}
			}
		}
	}
}
