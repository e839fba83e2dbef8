package testenv

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// releasedCommit is the release that stores format 1.
const releasedCommit = "00e6fed"

// ReleasedShop is [Shop] with a binary of the previous release, for a test of a rolling deploy.
func ReleasedShop(t testing.TB, flags ...string) *ShopProcess {
	t.Helper()
	shallow, err := git("rev-parse", "--is-shallow-repository")
	if err != nil || strings.TrimSpace(string(shallow)) == "true" {
		t.Skip("the previous release is built from git's history; run the tests in a full clone")
	}
	binary, err := buildReleasedShop()
	require.NoError(t, err)
	return startShop(t, binary, nil, flags)
}

var buildReleasedShop = sync.OnceValues(func() (string, error) {
	root, err := git("rev-parse", "--show-toplevel")
	if err != nil {
		return "", err
	}
	archive, err := git("-C", strings.TrimSpace(string(root)), "archive", "--format=zip", releasedCommit)
	if err != nil {
		return "", err
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "plugbus-release-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(dir, files); err != nil {
		return "", err
	}
	return buildShopIn(dir, "released-shop")
})

func git(args ...string) ([]byte, error) {
	var complaint strings.Builder
	command := exec.Command("git", args...)
	command.Stderr = &complaint
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("git %s: %w\n%s", strings.Join(args, " "), err, &complaint)
	}
	return output, nil
}
