package sqlitelock

import "golang.org/x/sys/unix"

var remoteTypes = map[uint32]string{
	unix.NFS_SUPER_MAGIC:   "NFS",
	unix.SMB_SUPER_MAGIC:   "SMB",
	unix.SMB2_SUPER_MAGIC:  "SMB",
	unix.CIFS_SUPER_MAGIC:  "SMB",
	unix.CEPH_SUPER_MAGIC:  "CephFS",
	unix.AFS_SUPER_MAGIC:   "AFS",
	unix.AFS_FS_MAGIC:      "AFS",
	unix.OCFS2_SUPER_MAGIC: "OCFS2",
	unix.V9FS_MAGIC:        "9P",
	unix.FUSE_SUPER_MAGIC:  "a FUSE file system, such as sshfs or a virtual machine's shared folder",
	0x01161970:             "GFS2",
	0x0bd00bd0:             "Lustre",
	0x47504653:             "GPFS",
}

// remoteFileSystem names the file system of path, unless it is a local one.
func remoteFileSystem(path string) (string, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	return remoteTypes[uint32(stat.Type)], err
}
