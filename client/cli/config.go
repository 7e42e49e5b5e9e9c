package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

const configAdvice = "start Zero with `sudo zero dev` or `sudo zero install`, " +
	"or name the client.json that it wrote with --config or ZERO_CONFIG"

const (
	localConfig     = "./.zero/client.json"
	installedConfig = "/var/lib/zero/control/client.json"
)

// connect reads the first config file that exists. It opens no connection yet.
func (a *app) connect() error {
	paths := a.configPaths()
	for _, path := range paths {
		data, err := readAtMost(path, strict.MaxBytes)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case errors.Is(err, fs.ErrPermission):
			return fmt.Errorf("you may not read the config file %s; run this with sudo, "+
				"or have its owner give you a copy and name that with --config or ZERO_CONFIG", path)
		case err == nil && path == localConfig && a.namedConfig() == "" && !isPrivate(path):
			return fmt.Errorf("the config file %s is not yours alone: another user owns it, or its mode is not 0600; "+
				"if you trust it, name it with --config or ZERO_CONFIG", path)
		case err == nil:
			a.control, err = clientOf(data)
		}
		if err != nil {
			return fmt.Errorf("the config file %s cannot be used: %v; %s", path, err, configAdvice)
		}
		return nil
	}
	return fmt.Errorf("there is no config file at %s; %s", strict.List(paths, "or"), configAdvice)
}

// isPrivate tells a file that zero dev wrote from one that another user or a checkout left, to be sent secrets.
func isPrivate(path string) bool {
	for _, part := range []string{filepath.Dir(path), path} {
		var stat syscall.Stat_t
		if syscall.Lstat(part, &stat) != nil || stat.Uid != 0 && int(stat.Uid) != os.Geteuid() &&
			fmt.Sprint(stat.Uid) != os.Getenv("SUDO_UID") {
			return false
		}
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o077 == 0
}

func (a *app) namedConfig() string { return cmp.Or(a.configPath, os.Getenv("ZERO_CONFIG")) }

func (a *app) configPaths() []string {
	if named := a.namedConfig(); named != "" {
		return []string{named}
	}
	paths := []string{localConfig}
	if home, err := os.UserHomeDir(); err == nil {
		paths = append(paths, filepath.Join(home, ".config", "zero", "client.json"))
	}
	return append(paths, installedConfig)
}

func clientOf(data []byte) (*client.Client, error) {
	text, err := strict.Text(data)
	if err != nil {
		return nil, err
	}
	var config api.ClientConfig
	if json.Unmarshal(text, &config) != nil { // its message may quote the token
		return nil, errors.New(`it is not one JSON object with the strings "url", "ca" and "token"`)
	}
	if address, err := url.Parse(config.URL); err != nil || address.Scheme != "https" || address.Host == "" {
		return nil, errors.New(`"url" must have the form https://HOST:PORT`)
	}
	if config.Token == "" {
		return nil, errors.New(`it has no "token"`)
	}
	return client.New(config)
}
