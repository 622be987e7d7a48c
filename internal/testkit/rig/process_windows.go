package rig

import (
	"errors"
	"os"
	"os/exec"
)

func setProcessAttrs(*exec.Cmd, bool) error { return nil }

func killGroup(leader *os.Process) { _ = leader.Kill() }

func freezeGroup(*os.Process, bool) error { return errors.ErrUnsupported }
