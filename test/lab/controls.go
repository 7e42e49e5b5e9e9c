package lab

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// ControlProcess is one of those of a cluster whose store is PostgreSQL. All run on control's host.
type ControlProcess struct {
	*Zero
	URL string
	// database is the address at which it alone reaches PostgreSQL.
	database string
}

// shareStore starts PostgreSQL, and gives the first control process its flags.
func (c *Cluster) shareStore() {
	c.t.Helper()
	c.Database = StartDatabase(c.owner, c.Host)
	c.database = c.Database.Create(c.t)
	c.addControl(c.Zero)
}

func (c *Cluster) addControl(z *Zero) *ControlProcess {
	number := len(c.Controls)
	address := fmt.Sprint(ControlAddress, ":", 7443+10*number)
	p := &ControlProcess{Zero: z, URL: "https://" + address, database: fmt.Sprint("127.0.1.", 1+number)}
	z.Flags = append(z.Flags, "--listen", address, "--store", c.Database.URL(c.database, p.database))
	c.Controls = append(c.Controls, p)
	return p
}

// AddStandby starts another control process with a token, in an empty folder.
// The cluster's client learns of it from that one's client.json.
func (c *Cluster) AddStandby() *ControlProcess {
	c.t.Helper()
	token := Call(c.Zero, api.CreateJoinToken, client.At(), api.NewJoinToken{Control: true}).Token
	p := c.addControl(&Zero{&instance{
		Options: Options{Host: c.Host, Flags: append([]string{"--join", token}, c.options.ControlFlags...)},
		Dir:     filepath.Join(c.Host.Dir, fmt.Sprint("standby", len(c.Controls))), owner: c.owner,
	}, c.t})
	p.Start()
	c.Client.AlsoAt(p.newClient().URLs())
	return p
}

// Start starts the process, or starts it again after it was killed. It does not wait.
func (p *ControlProcess) Start() { p.launch("control") }

// Signal sends the process a signal, and waits until it has stopped after SIGSTOP, or is gone after SIGKILL.
func (p *ControlProcess) Signal(signal syscall.Signal) {
	p.t.Helper()
	Signal(p.t, p.dev.cmd.Process.Pid, signal)
	if signal == syscall.SIGKILL {
		<-p.dev.ended
	}
}

// Direct makes a client that knows of this process alone.
func (p *ControlProcess) Direct() *client.Client {
	p.t.Helper()
	direct := p.newClient()
	direct.AlsoAt(nil)
	return direct
}

// Plug lets packets pass between the process and PostgreSQL, or has them vanish.
func (p *ControlProcess) Plug(in bool) {
	p.t.Helper()
	script := "nft delete table ip cut"
	if !in {
		script = fmt.Sprintf("nft 'table ip cut { chain in { type filter hook input priority 0; ip daddr %s drop; "+
			"ip saddr %[1]s drop; }; }'", p.database)
	}
	Shell(p.t, p.Host, script)
}

// WaitControls waits until one process is active, in an epoch after the given one, and so many stand by.
func (c *Cluster) WaitControls(after int64, standbys int) (active *ControlProcess, epoch int64) {
	c.t.Helper()
	c.Eventually(func() error {
		ctx, cancel := c.withTimeout()
		defer cancel()
		list, err := client.Get(ctx, c.Client, api.ListControls, client.At())
		if err != nil {
			return err
		}
		waiting := c.Database.SQL(c.t, c.database, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
		if list.Epoch <= after || standbys > 0 && waiting != fmt.Sprint(standbys) {
			return fmt.Errorf("waiting for an epoch after %d and %d standbys: %+v, and %s wait", after, standbys, list, waiting)
		}
		active, epoch = c.Controls[slices.IndexFunc(c.Controls, func(p *ControlProcess) bool { return p.URL == list.Controls[0].URL })],
			list.Epoch
		return nil
	})
	return active, epoch
}
