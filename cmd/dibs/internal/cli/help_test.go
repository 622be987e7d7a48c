package cli

import (
	"strings"
	"testing"
)

func TestEachCommandIsInAGroupAndItsHelpOpensWithAnExample(t *testing.T) {
	for _, command := range NewRoot().Commands() {
		var help strings.Builder
		root := NewRoot()
		root.SetOut(&help)
		root.SetArgs([]string{command.Name(), "--help"})
		err := root.Execute()
		examples, _, _ := strings.Cut(help.String(), "Usage:")
		if err != nil || !strings.HasPrefix(examples, "Examples:\n") || !strings.Contains(examples, "dibs "+command.Name()) {
			t.Errorf("the help of %s is %q (%v)", command.Name(), help.String(), err)
		}
		if command.GroupID == "" && command.Name() != "completion" {
			t.Errorf("%s is in no group", command.Name())
		}
	}
}
