package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

const configAdvice = "start Zero with `sudo zero dev`, or name the client.json that it wrote with --config or ZERO_CONFIG"

// connect reads the first config file that exists. It opens no connection yet.
func (a *app) connect() error {
	paths := a.configPaths()
	for _, path := range paths {
		data, err := readFile(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case errors.Is(err, fs.ErrPermission):
			return fmt.Errorf("you may not read the config file %s; run this with sudo, or have its owner give you a copy and name that with --config or ZERO_CONFIG", path)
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

func (a *app) configPaths() []string {
	if named := cmp.Or(a.configPath, os.Getenv("ZERO_CONFIG")); named != "" {
		return []string{named}
	}
	paths := []string{"./.zero/client.json"}
	if home, err := os.UserHomeDir(); err == nil {
		paths = append(paths, filepath.Join(home, ".config", "zero", "client.json"))
	}
	return paths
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
