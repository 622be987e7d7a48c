//go:build unix

package e2e

import (
	"os"
	"regexp"
)

// blocks returns the code blocks of a language on a page of the manual.
func (w *world) blocks(page, language string) (blocks []string) {
	text, err := os.ReadFile("../../../docs/" + page)
	if err != nil {
		w.Fatal(err)
	}
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}
