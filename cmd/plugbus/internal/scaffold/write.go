package scaffold

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// A file is planned output. Its name is slash-separated, below the project's root.
type file struct {
	name    string
	content []byte
}

// write creates the files, and then replaces the updated ones. It does all of that or nothing.
func (p project) write(out io.Writer, files []file, updated ...file) (err error) {
	var made []string
	var replaced []file // as they were
	defer func() {
		if err == nil {
			return
		}
		for _, old := range replaced {
			err = errors.Join(err, replace(p.path(old.name), old.content))
		}
		for _, path := range slices.Backward(made) {
			err = errors.Join(err, os.Remove(path))
		}
	}()
	for _, f := range files {
		err := create(p.path(f.name), f.content, 0o666, &made)
		if errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%s already exists, so nothing was written; move it away first", f.name)
		} else if err != nil {
			return err
		}
	}
	for _, f := range updated {
		old, err := os.ReadFile(p.path(f.name))
		if err != nil {
			return err
		}
		if err := replace(p.path(f.name), f.content); err != nil {
			return err
		}
		replaced = append(replaced, file{f.name, old})
	}
	for _, f := range files {
		fmt.Fprintln(out, "created", f.name)
	}
	for _, f := range updated {
		fmt.Fprintln(out, "updated", f.name)
	}
	return nil
}

// create adds the file, and each folder that it had to make, to made.
func create(path string, content []byte, mode fs.FileMode, made *[]string) error {
	if err := makeFolder(filepath.Dir(path), made); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	*made = append(*made, path)
	_, err = f.Write(content)
	return errors.Join(err, f.Close())
}

func makeFolder(path string, made *[]string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(path), made); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o777); err != nil {
		return err
	}
	*made = append(*made, path)
	return nil
}

// replace renames a new file over the old one, so that a full disk cannot cut it short.
func replace(path string, content []byte) error {
	old, err := os.Stat(path)
	if err != nil {
		return err
	}
	var made []string
	err = create(path+".new", content, old.Mode(), &made)
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil && len(made) > 0 {
		return errors.Join(err, os.Remove(path+".new"))
	}
	return err
}
