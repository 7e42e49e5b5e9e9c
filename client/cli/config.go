package cli

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

const configAdvice = "start Zero with `sudo zero dev` or `sudo zero install`, run the `zero login` line that an admin gave you, " +
	"or name a client.json with --config or ZERO_CONFIG"

const (
	localConfig     = "./.zero/client.json"
	installedConfig = "/var/lib/zero/control/client.json"
	configFormat    = 1
)

// config is a file that says where a cluster is. Control writes one, and zero login one for each cluster.
type config struct {
	Format int `json:"format,omitzero"`
	api.ClientConfig
	// Namespace is the default for -n.
	Namespace string `json:"namespace,omitzero"`

	// name is what zero login called the cluster. Other files have none.
	name string
	path string
}

// label is what plans and questions call the cluster.
func (c config) label() string { return cmp.Or(c.name, strings.TrimPrefix(c.URL, "https://")) }

// fingerprint tells clusters apart, whatever they are called and wherever they are.
func (c config) fingerprint() string {
	block, _ := pem.Decode([]byte(c.CA))
	if block == nil {
		return ""
	}
	sum := sha256.Sum256(block.Bytes)
	return hex.EncodeToString(sum[:])
}

// connect reads the config file in force. It opens no connection yet.
func (a *app) connect() error {
	chosen, err := a.chooseConfig()
	if err != nil {
		return err
	}
	a.config = chosen
	a.control, err = client.New(chosen.ClientConfig)
	if err != nil {
		return unusableConfig(chosen.path, err)
	}
	return nil
}

// chooseConfig takes what a flag names, else what the environment names, else the first file that exists.
func (a *app) chooseConfig() (config, error) {
	path, cluster, named := a.configPath, a.clusterName, "--config and --cluster"
	if path == "" && cluster == "" {
		path, cluster, named = os.Getenv("ZERO_CONFIG"), os.Getenv("ZERO_CLUSTER"), "ZERO_CONFIG and ZERO_CLUSTER"
		if _, set := os.LookupEnv("ZERO_CLUSTER"); set && path == "" && cluster == "" {
			return config{}, errors.New("ZERO_CLUSTER is empty: give it a cluster's name, or unset it")
		}
	}
	switch {
	case path != "" && cluster != "":
		return config{}, fmt.Errorf("%s each name a cluster; leave one out", named)
	case cluster != "":
		return readCluster(cluster)
	case path != "":
		return readFirstConfig(path)
	}

	local, err := readConfig(localConfig)
	if err == nil && !isPrivate(localConfig) {
		return config{}, fmt.Errorf("the config file %s is not yours alone: another user owns it, or its mode is not 0600; "+
			"if you trust it, name it with --config or ZERO_CONFIG", localConfig)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return local, err
	}
	current, err := currentCluster()
	if err != nil {
		return config{}, err
	}
	if current != "" {
		return readCluster(current)
	}
	if dir, err := configDir(); err == nil {
		return readFirstConfig(localConfig, filepath.Join(dir, "client.json"), installedConfig)
	}
	return readFirstConfig(localConfig, installedConfig)
}

func readFirstConfig(paths ...string) (config, error) {
	for _, path := range paths {
		found, err := readConfig(path)
		if !errors.Is(err, fs.ErrNotExist) {
			return found, err
		}
	}
	if known, _ := clusterNames(); len(known) > 0 && len(paths) > 1 {
		return config{}, fmt.Errorf("no cluster is chosen; choose %s with `zero cluster use NAME`", strict.List(known, "or"))
	}
	return config{}, fmt.Errorf("there is no config file at %s; %s", strict.List(paths, "or"), configAdvice)
}

func readConfig(path string) (config, error) {
	data, err := readAtMost(path, strict.MaxBytes)
	found := config{path: path}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return found, err
	case errors.Is(err, fs.ErrPermission):
		return found, fmt.Errorf("you may not read the config file %s; run this with sudo, "+
			"or have its owner make you a login with `zero token create`", path)
	case err == nil:
		err = found.parse(data)
	}
	if err != nil {
		return found, unusableConfig(path, err)
	}
	return found, nil
}

func unusableConfig(path string, cause error) error {
	return fmt.Errorf("the config file %s cannot be used: %v; %s", path, cause, configAdvice)
}

func (c *config) parse(data []byte) error {
	text, err := strict.Text(data)
	if err != nil {
		return err
	}
	if json.Unmarshal(text, c) != nil { // its message may quote the token
		return errors.New(`it is not one JSON object with the strings "url", "ca" and "token"`)
	}
	switch {
	case c.Format > configFormat:
		return fmt.Errorf("it has format %d, which only a later zero reads", c.Format)
	case !isControlURL(c.URL):
		return errors.New(`"url" must have the form https://HOST:PORT`)
	case c.Token == "":
		return errors.New(`it has no "token"`)
	}
	return nil
}

func isControlURL(text string) bool {
	address, err := url.Parse(text)
	return err == nil && address.Scheme == "https" && address.Host != ""
}
