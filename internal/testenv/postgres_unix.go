//go:build unix

package testenv

import (
	"os"
	"syscall"
)

// clusterOwner returns how to run the programs of a cluster in dir: out of reach
// of a signal to this process's group, and not as root, which PostgreSQL refuses.
func clusterOwner(dir string) (*syscall.SysProcAttr, error) {
	if os.Geteuid() != 0 {
		return &syscall.SysProcAttr{Setpgid: true}, nil
	}
	const nobody = 65534
	return &syscall.SysProcAttr{Setpgid: true, Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}, os.Chown(dir, nobody, nobody)
}
