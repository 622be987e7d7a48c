package sqlitelock

import "golang.org/x/sys/unix"

var remoteTypes = map[uint32]fileSystem{
	unix.NFS_SUPER_MAGIC:   {"NFS", true},
	unix.SMB_SUPER_MAGIC:   {"SMB", true},
	unix.SMB2_SUPER_MAGIC:  {"SMB", true},
	unix.CIFS_SUPER_MAGIC:  {"SMB", true},
	unix.CEPH_SUPER_MAGIC:  {"CephFS", true},
	unix.AFS_SUPER_MAGIC:   {"AFS", true},
	unix.AFS_FS_MAGIC:      {"AFS", true},
	unix.OCFS2_SUPER_MAGIC: {"OCFS2", true},
	unix.V9FS_MAGIC:        {"9P", false},
	unix.FUSE_SUPER_MAGIC:  {"a FUSE file system, such as sshfs or a virtual machine's shared folder", false},
	0x01161970:             {"GFS2", true},
	0x0bd00bd0:             {"Lustre", true},
	0x47504653:             {"GPFS", true},
}

// remoteFileSystem describes the file system of path, unless it is a local one.
func remoteFileSystem(path string) (fileSystem, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	return remoteTypes[uint32(stat.Type)], err
}
