package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/zero/zero/internal/must"
)

// desk is a working directory with a control service, a pushed image and web.json.
type desk struct {
	t      *testing.T
	dir    string
	server *server
}

func newDesk(t *testing.T) desk {
	t.Parallel()
	d := desk{t: t, dir: t.TempDir()}
	var err error
	d.server, err = startServer(filepath.Join(d.dir, ".zero"))
	must.Do(t, err)
	t.Cleanup(func() { must.Do(t, d.server.stop()) })
	must.Do(t, writeArchive(filepath.Join(d.dir, "web.tar"), "web:1", "first"))
	must.Do(t, os.WriteFile(filepath.Join(d.dir, "web.json"),
		[]byte(`{"name": "web", "pod": {"containers": [{"name": "web", "image": "web:1"}],
		"files": {"conf": {"motd": {"text": "\u001b]0;title\u0007\nhello\n"}}}}}`), 0o644))
	piped(t, d.zero("image push web.tar")).exits(0)
	return d
}

func (d desk) zero(line string) *exec.Cmd {
	cmd := exec.Command("zero", strings.Fields(line)...)
	cmd.Dir, cmd.Env = d.dir, append(os.Environ(), "ZERO_CONFIG=")
	return cmd
}

func TestColourNeedsATerminalThatWantsIt(t *testing.T) {
	d := newDesk(t)
	wantIn(t, onTerminal(t, d.zero("plan web.json")).exits(0), "\x1b[32m+ pod.containers[web]: image=\"web:1\"\x1b[0m",
		`+ \x1b]0;title\a`)
	wantNotIn(t, onTerminal(t, d.zero("plan web.json"), "NO_COLOR=1").exits(0), "\x1b")
	wantNotIn(t, onTerminal(t, d.zero("plan web.json"), "TERM=dumb").exits(0), "\x1b")
	wantNotIn(t, onTerminal(t, d.zero("plan web.json --json")).exits(0), "\x1b")
}

func TestOnlyYesIsYes(t *testing.T) {
	d := newDesk(t)
	for _, answer := range []string{"\r", "n\r", "yesterday\r", "\x04"} {
		wantIn(t, onTerminal(t, d.zero("apply web.json")).sees("[y/N]").types(answer).exits(1), "nothing was changed")
	}
	onTerminal(t, d.zero("apply web.json")).sees("[y/N]").types("\x03").exits(130)
	piped(t, d.zero("status web")).exits(1)
	wantIn(t, onTerminal(t, d.zero("apply web.json --json")).sees("Plan for").sees("[y/N]").types("Y\r").exits(0), `"revision": 1`)

	onTerminal(t, d.zero("delete web")).sees("Delete the service default/web, its 1 unit and").types("no\r").exits(1)
	piped(t, d.zero("status web")).exits(0)
	onTerminal(t, d.zero("delete web --wait")).sees("Cluster 127.0.0.1:").sees("[y/N]").types("yes\r").exits(0)
	piped(t, d.zero("status web")).exits(1)
}

func TestAChangeMadeWhileAskingConflicts(t *testing.T) {
	d := newDesk(t)
	asking := onTerminal(t, d.zero("apply web.json")).sees("[y/N]")
	piped(t, d.zero("apply web.json --yes")).exits(0)
	_, answer, _ := strings.Cut(asking.types("y\r").exits(1), "[y/N]")
	wantIn(t, answer, "revision 1")
}

func TestTheSecretPromptShowsNothing(t *testing.T) {
	d := newDesk(t)
	prompt := func() *process { return onTerminal(t, d.zero("secret set db")).sees("(not shown): ") }
	wantIn(t, prompt().types("hunter2\x03").exits(130), "nothing was stored")
	prompt().types("hunter2").interrupt().exits(130)
	wantIn(t, prompt().types("-----BEGIN KEY-----\rhunter2\r").exits(1), "--file")
	shown := prompt().types("hunter2\r").exits(0)
	wantIn(t, shown, "Cluster 127.0.0.1:", ": Value of db", "Stored version 1")
	wantNotIn(t, shown, "hunter2")
}

func TestTheSecretPromptCanBeCorrected(t *testing.T) {
	value, err := readHidden(strings.NewReader("\x7fwrong\x15pässü\x7fword\r\n"))
	must.Do(t, err)
	wantText(t, string(value), "pässword")
}

func TestAnUnreadableConfigSaysWhatToDo(t *testing.T) {
	d := newDesk(t)
	const nobody = 65534
	// The folders that hold the program are root's alone, so it is run through an open file.
	cmd := d.zero("status")
	program, err := os.Open(cmd.Path)
	must.Do(t, err)
	defer program.Close()
	must.Do(t, os.Chmod(filepath.Dir(d.dir), 0o755))
	cmd.Path, cmd.ExtraFiles = "/proc/self/fd/3", []*os.File{program}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	wantIn(t, piped(t, cmd).exits(1), "you may not read the config file ./.zero/client.json; run this with sudo")
}

func TestAVolumeIsConfirmedByItsNameAlone(t *testing.T) {
	d := newDesk(t)
	typing := func(answer string) string {
		return onTerminal(t, d.zero("volume delete db.0.data")).sees("Type the volume's name").types(answer).exits(1)
	}
	for _, answer := range []string{"\r", "yes\r", "db.1.data\r", "\x04"} {
		wantIn(t, typing(answer), "nothing was changed")
	}
	wantIn(t, typing("db.0.data\r"), "there is no volume")
	onTerminal(t, d.zero("volume delete db.0.data")).sees("Type the volume's name").types("\x03").exits(130)
}

func TestAnInterruptEndsTheReadingOfUserData(t *testing.T) {
	d := newDesk(t)
	path := filepath.Join(d.dir, "pipe")
	must.Do(t, syscall.Mkfifo(path, 0o600))
	reading := piped(t, d.zero("allocate web --user-data @pipe"))
	pipe, err := os.OpenFile(path, os.O_WRONLY, 0) // it returns once zero has the other end
	must.Do(t, err)
	defer pipe.Close()
	reading.interrupt().exits(130)
}
