//go:build !unix

package testenv

import (
	"fmt"
	"syscall"
)

func clusterOwner(string) (*syscall.SysProcAttr, error) {
	return nil, fmt.Errorf("a throwaway cluster needs a Unix shell: %w", errNoPostgres)
}
