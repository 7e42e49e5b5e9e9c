package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// Logins are kept in the config folder: clusters/NAME.json for each, and the current one's name in a file beside them.
// With a file each, two commands at once never lose each other's login.
const (
	clustersFolder = "clusters"
	currentFile    = "current-cluster"
)

func configDir() (string, error) {
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".config", "zero"), err
}

func clusterPath(name string) (string, error) {
	if err := spec.CheckName(name); err != nil {
		return "", fmt.Errorf("the cluster's name: %w", err)
	}
	dir, err := configDir()
	return filepath.Join(dir, clustersFolder, name+".json"), err
}

// clusterNames is sorted.
func clusterNames() (names []string, _ error) {
	dir, err := configDir()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(filepath.Join(dir, clustersFolder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok && spec.CheckName(name) == nil {
			names = append(names, name)
		}
	}
	return names, err
}

func readCluster(name string) (config, error) {
	path, err := clusterPath(name)
	if err != nil {
		return config{}, err
	}
	found, err := readConfig(path)
	if errors.Is(err, fs.ErrNotExist) {
		return found, noLogin(name)
	}
	found.name = name
	return found, err
}

func noLogin(name string) error {
	known, _ := clusterNames()
	return fmt.Errorf("there is no login for the cluster %s%s; `zero cluster list` shows those that you have",
		name, strict.Suggest(name, known))
}

func saveCluster(c config) error {
	path, err := clusterPath(c.name)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	c.Format = configFormat
	return writeWhole(path, func(to io.Writer) error { return json.MarshalWrite(to, c, jsontext.WithIndent("  ")) })
}

// forgetCluster leaves no cluster current in place of the forgotten one, so that no command goes to another by surprise.
func forgetCluster(name string) error {
	path, err := clusterPath(name)
	if err != nil {
		return err
	}
	err = os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return noLogin(name)
	}
	if current, _ := currentCluster(); err == nil && current == name {
		return setCurrentCluster("")
	}
	return err
}

// currentCluster is empty if none is chosen.
func currentCluster() (string, error) {
	dir, err := configDir()
	if err != nil {
		return "", nil //nolint:nilerr // a user without a home has no logins
	}
	data, err := os.ReadFile(filepath.Join(dir, currentFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(data)), err
}

func setCurrentCluster(name string) error {
	dir, err := configDir()
	if err != nil {
		return err
	}
	return writeWhole(filepath.Join(dir, currentFile), func(to io.Writer) error {
		_, err := fmt.Fprintln(to, name)
		return err
	})
}
