//go:build unix

package rig

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const nobody = 65534

func setProcessAttrs(cmd *exec.Cmd, unprivileged bool) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	if !unprivileged || os.Geteuid() != 0 {
		return nil
	}
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	return filepath.WalkDir(cmd.Dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, nobody, nobody)
	})
}

func killGroup(leader *os.Process) { _ = syscall.Kill(-leader.Pid, syscall.SIGKILL) }

func freezeGroup(leader *os.Process, frozen bool) error {
	if frozen {
		return syscall.Kill(-leader.Pid, syscall.SIGSTOP)
	}
	return syscall.Kill(-leader.Pid, syscall.SIGCONT)
}
