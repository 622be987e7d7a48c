package supervise

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
)

// Command is a program that was found, with its arguments.
type Command struct {
	Path string
	Args []string // the first is the name that it was called by
}

// StartError says why a command cannot run.
type StartError struct {
	Name string
	Err  error
}

func (e *StartError) Error() string { return fmt.Sprintf("cannot run %q: %v", e.Name, e.Err) }

// Status returns the exit status that a shell gives for the same failure.
func (e *StartError) Status() int {
	if errors.Is(e.Err, exec.ErrNotFound) || errors.Is(e.Err, fs.ErrNotExist) {
		return 127
	}
	return 126
}

func startError(name string, err error) *StartError {
	for errors.Unwrap(err) != nil { // the wrappers only repeat the name
		err = errors.Unwrap(err)
	}
	return &StartError{Name: name, Err: err}
}

// Find looks args[0] up as a shell does. Its error is a *StartError.
func Find(args []string) (Command, error) {
	path, err := exec.LookPath(args[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // "." in PATH is the user's choice
		return Command{}, startError(args[0], err)
	}
	return Command{Path: path, Args: args}, nil
}

// environ returns this process's environment with these variables set.
func environ(set map[string]string) []string {
	env := os.Environ()
	for name, value := range set {
		env = append(env, name+"="+value)
	}
	return (&exec.Cmd{Env: env}).Environ() // keeps only the last value of each variable
}
