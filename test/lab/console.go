package lab

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"regexp"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// ConfigFor makes a token with some roles, and gives the path of a config file that has it.
func (z *Zero) ConfigFor(name string, roles ...api.NamespaceRole) string {
	z.t.Helper()
	config := z.readConfig(z.ConfigFile())
	config.Token = Call(z, api.CreateToken, client.At(), api.NewToken{Name: name, Roles: roles}).Token
	text, err := json.Marshal(config)
	z.must(err)
	path := filepath.Join(z.Host.Dir, name+".json")
	z.must(os.WriteFile(path, text, 0o600))
	return path
}

// Console is a zero console that runs until the test ends.
type Console struct {
	*Daemon
	// Link lets a browser in. Origin is its start, without a path.
	Link, Origin string
}

var consoleLink = regexp.MustCompile(`(http://127\.0\.0\.1:\d+)/#\w+\n`)

// StartConsole runs zero console with a program as its browser, and with any more arguments.
func (z *Zero) StartConsole(browser string, args ...string) (c Console) {
	z.t.Helper()
	cmd := z.Command(append([]string{"console"}, args...)...)
	cmd.Env = append(cmd.Env, "BROWSER="+browser)
	c.Daemon = StartDaemon(z.t, cmd, filepath.Join(z.Host.Dir, "console-"+rand.Text()+".log"))
	c.Await(func() error {
		found := consoleLink.FindStringSubmatch(c.Output())
		if found == nil {
			return errors.New("zero console has printed no link")
		}
		c.Link, c.Origin = found[0][:len(found[0])-1], found[1]
		return nil
	})
	return c
}
