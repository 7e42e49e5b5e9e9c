package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

// spareMiB is the memory that bad input may cost a process.
const spareMiB = 256

// capMemory has the kernel refuse a process more than some MiB beyond what it has, of which a Go program dies.
func capMemory(t *testing.T, pid int, mib uint64) {
	status, reading := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, data, _ := strings.Cut(string(status), "VmData:")
	var kib uint64
	_, scanning := fmt.Sscan(data, &kib)
	most := kib<<10 + mib<<20
	if err := errors.Join(reading, scanning, unix.Prlimit(pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: most, Max: most}, nil)); err != nil {
		t.Fatal(err)
	}
}

// apiEndpoint is a place at which Zero takes requests. Its start is a request's line and headers, without their end.
type apiEndpoint struct {
	name, start string
	dial        func() (net.Conn, error)
}

func (d apiEndpoint) open(t *testing.T) net.Conn {
	conn, err := d.dial()
	if err != nil {
		t.Fatalf("%s: %v", d.name, err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(lab.Timeout))
	return conn
}

// refuses sends the rest of a request, and then a piece a number of times. Zero must refuse it, or hang up.
func (d apiEndpoint) refuses(t *testing.T, what, rest, piece string, times int) {
	conn := d.open(t)
	defer conn.Close()
	go func() {
		_, err := io.WriteString(conn, d.start+rest)
		for ; err == nil && times > 0; times-- {
			_, err = io.WriteString(conn, piece)
		}
	}()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if errors.Is(err, os.ErrDeadlineExceeded) || err == nil && response.StatusCode/100 != 4 {
		t.Errorf("%s, given %s: %+v, %v", d.name, what, response, err)
	}
}

// bodyTimeout is the longest that Zero waits for a body, or for more of an archive.
const bodyTimeout = time.Minute

// sendSlowly sends the start of a header or a body, and then a blank at a time, until Zero hangs up.
func (d apiEndpoint) sendSlowly(t *testing.T, conn net.Conn, rest string) {
	_ = conn.SetDeadline(time.Now().Add(bodyTimeout + lab.Timeout))
	_, err := io.WriteString(conn, d.start+rest)
	for ; err == nil; time.Sleep(200 * time.Millisecond) {
		_, err = io.WriteString(conn, " ")
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("%s waits for ever for the rest of %q", d.name, rest)
	}
}

func TestBadRequestsAreRefusedInBoundedMemoryAndTime(t *testing.T) {
	z := startActors(t, "--node-metrics", "127.0.0.1:9100", "--control-metrics", "127.0.0.1:9101")
	actor := serve(z, "app", actors("app", `"ready"`, 1, "", `"principal": {"workloads": ["app"]}`))[0]
	before := daemons(z)
	capMemory(t, z.PID(lab.Control), spareMiB)
	capMemory(t, z.PID(lab.Agent), spareMiB)

	var config api.ClientConfig
	if text, err := os.ReadFile(z.ConfigFile()); err != nil || json.Unmarshal(text, &config) != nil {
		t.Fatalf("reading client.json: %v", err)
	}
	plain := func(address string) func() (net.Conn, error) {
		return func() (net.Conn, error) { return z.Host.Dial(t.Context(), "tcp", address) }
	}
	control := func() (net.Conn, error) {
		conn, err := plain(strings.TrimPrefix(config.URL, "https://"))()
		return tls.Client(conn, &tls.Config{InsecureSkipVerify: true}), err
	}
	socket := fmt.Sprintf("/proc/%d/root/zaroz/signal.sock", processOf(z, "/actor").PID)
	portal, podToken, _ := strings.Cut(output(t, z, "app", actor, `echo "${ZAROZ_API_URL#http://}" "$(cat /zaroz/credentials/token)"`), " ")
	request := func(line, token string) string {
		return line + " HTTP/1.1\r\nHost: zero\r\nAuthorization: Bearer " + token + "\r\n"
	}
	const app = "POST /v1/namespaces/default/workloads/app"
	endpoints := []apiEndpoint{
		{"a plan", request(app+"/plan", config.Token), control},
		{"a join", request("POST "+link.JoinPath, ""), control},
		{"a standby's join", request("POST "+link.KeyPath, ""), control},
		{"a pod's API", request(app+"/units", podToken), plain(portal)},
		{"signal.sock", request("POST /signals/accepting", ""), func() (net.Conn, error) { return net.Dial("unix", socket) }},
		{"the node's metrics", request("POST /metrics", ""), plain("127.0.0.1:9100")},
		{"control's metrics", request("POST /metrics", ""), plain("127.0.0.1:9101")},
	}
	var slowSenders sync.WaitGroup
	defer slowSenders.Wait()
	mebibyte, sized := strings.Repeat("a", 1<<20), func(body string) string {
		return fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body)
	}
	pushing := apiEndpoint{"a push", request(api.PushImage.Method+" "+api.PushImage.Path, config.Token), control}
	stalled := pushing.open(t)
	slowSenders.Go(func() {
		_ = stalled.SetDeadline(time.Now().Add(2*bodyTimeout + lab.Timeout))
		_, _ = io.WriteString(stalled, pushing.start+"Content-Length: 1000000\r\n\r\nsome")
		if answer, err := io.ReadAll(stalled); err != nil || !bytes.HasPrefix(answer, []byte("HTTP/1.1 4")) {
			t.Errorf("a push that stalls: %s, %v", answer, err)
		}
	})
	for _, d := range endpoints {
		for _, rest := range []string{"Slow: a", "Content-Length: 1000\r\n\r\n{"} {
			slow := d.open(t)
			slowSenders.Go(func() { d.sendSlowly(t, slow, rest) })
		}
		for range 4 {
			// This one promises the most that a body may have, and sends next to none of it.
			_, _ = io.WriteString(d.open(t), d.start+fmt.Sprintf("Content-Length: %d\r\n\r\n{", api.MaxBodyBytes))
		}
		d.refuses(t, "a header of 1 GiB", "Large: ", mebibyte, 1024)
		d.refuses(t, "a body of 1 GiB", "Content-Length: 1073741824\r\n\r\n{\"name\": \"", mebibyte, 1024)
		d.refuses(t, "as much in chunks", "Transfer-Encoding: chunked\r\n\r\n7\r\n{\"a\": \"\r\n", "100000\r\n"+mebibyte+"\r\n", 1024)
		for _, depth := range []int{600, 1_000_000} {
			d.refuses(t, "nested objects", sized(strings.Repeat(`{"a":`, depth)), "", 0)
			d.refuses(t, "nested arrays", sized(`{"user_data":`+strings.Repeat("[", depth)+strings.Repeat("]", depth)+`,"accepting":1}`),
				"", 0)
		}
		d.refuses(t, "four million values", sized(`{"a":[`+strings.Repeat("0,", 4_000_000)+"0]}"), "", 0)
	}

	// A pod may open many connections, so what it may send on each is little.
	asPod := apiEndpoint{"a pod's API", request("PATCH /v1/namespaces/default/workloads/app/units/"+actor.Key, podToken), plain(portal)}
	asPod.refuses(t, "a valid body of 1 MiB", sized("{}"+strings.Repeat(" ", 1<<20)), "", 0)

	// Others are served meanwhile.
	equal(t, "busy", z.Signal(actor, unit.Busy, "").Busy, true)
	for _, port := range []string{"9100", "9101"} {
		_, err := lab.Get(t.Context(), z.Host, "http://127.0.0.1:"+port+"/metrics")
		equal(t, "the error of a scrape", err, nil)
	}
	t.Run("images", func(t *testing.T) { badImagesAreRefused(t, z.For(t)) })
	t.Run("backups", func(t *testing.T) { badBackupsAreRefused(t, z.For(t)) })
	equal(t, "Zero's processes", daemons(z), before)
}

// damaged gives copies of an archive that are cut short, or have one byte changed inside a text that it holds.
func damaged(archive []byte, inside string) [][]byte {
	changed := bytes.Clone(archive)
	changed[bytes.Index(archive, []byte(inside))+1] ^= 1
	return [][]byte{archive[:100], archive[:len(archive)/2], archive[:len(archive)-1600], changed}
}

func badImagesAreRefused(t *testing.T, z *lab.Zero) {
	whole := lab.Archive(t, image.OCI, image.Image{Name: "bad:1", Architecture: "amd64", Layers: []image.Layer{{"/file": {Text: "text"}}}})
	// Small members of gzip, one after another, which come to twice the cap.
	var member bytes.Buffer
	packer := gzip.NewWriter(&member)
	_, _ = packer.Write(make([]byte, 1<<20))
	packer.Close()
	bomb := bytes.Repeat(member.Bytes(), 2*spareMiB)
	// A frame of zstd that asks for a window of 2 GiB.
	window := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 21 << 3, 0x0b, 0, 0, 0}
	nested := tarOf("index.json", strings.Repeat(`{"manifests":[`, 250_000), "oci-layout", "{}")
	for i, archive := range append(damaged(whole, `"rootfs"`), bomb, window, []byte(nested), []byte(tarOf("../index.json", "{}"))) {
		if result := z.CLIWithInput(string(archive), "image", "push", "-"); result.Code == 0 ||
			!strings.Contains(result.Stderr, "the archive was refused") {
			t.Errorf("archive %d: %+v", i, result)
		}
	}
	equal(t, "a bad image is listed", strings.Contains(z.CLI("image", "list").Stdout, "bad"), false)
}

func badBackupsAreRefused(t *testing.T, z *lab.Zero) {
	file, dir := filepath.Join(z.Host.Dir, "backup"), filepath.Join(z.Host.Dir, "restored")
	equal(t, "the backup's exit code", z.CLI("backup", "create", file).Code, 0)
	whole, err := os.ReadFile(file)
	equal(t, "the error of reading it", err, nil)
	for i, backup := range append(damaged(whole, `"default"`), []byte(tarOf("manifest.json", strings.Repeat("[", 4000)))) {
		equal(t, "the error of writing it", os.WriteFile(file, backup, 0o600), nil)
		said, err := z.Host.Command("timeout", fmt.Sprint(lab.Timeout.Seconds()), "prlimit", fmt.Sprint("--data=", spareMiB<<20),
			lab.Path(t, "bin/zero"), "backup", "restore", file, "--dir", dir, "--key-file",
			filepath.Join(z.Dir, "control", "secrets.key")).CombinedOutput()
		if _, left := os.Stat(dir); err == nil || left == nil || !strings.Contains(string(said), "cannot be restored") {
			t.Errorf("backup %d: %v: %s", i, err, said)
		}
	}
}

func TestNoNameOrReasonSteersATerminal(t *testing.T) {
	z := start(t)
	const hostile = "MARK\x1b]0;title\a\x1b[2J\r\u009b\u202e"
	text, _ := json.Marshal(hostile)
	z.Push(lab.Busybox(t).With("file:1", image.Layer{"/" + hostile: {Text: "x", UID: 100000}}))
	z.Apply(workload("program", fmt.Sprintf(`{"name": "c", "image": "busybox:lab", "command": [%s]}`, text)))
	z.Apply(workload("file", `{"name": "c", "image": "file:1", "command": ["sh", "-c", "cat /MARK*; echo Permission denied; exit 1"]}`))
	z.Apply(workload("talker", shell("c", `nslookup "$WORD"; echo "$WORD"; exit 3`, fmt.Sprintf(`"env": {"WORD": %s}`, text))))
	lastExit(z, "talker")
	z.WaitState("program", api.WorkloadStalled)
	lastExit(z, "file")
	key := z.Units("talker")[0].Key
	z.CLI("node", "label", "dev", hostile+"="+hostile)
	z.CLI("unit", "update", "talker", key, "--user-data", string(text))

	// Each of these shows the text.
	for _, args := range [][]string{
		{"status", "program"}, {"status", "file"}, {"status", "talker"}, {"units", "program"},
		{"unit", "show", "talker", key},
		{"status", "talker", "--json"}, {"status", hostile}, {"unit", "show", "talker", hostile}, {"node", "list"},
		{"image", "push", "-"}, {"volume", "import", "a.0.data", "-", "--confirm", "a.0.data", "--size-mib", "16"},
		{"exec", "talker", "--unit", hostile, "--", "true"},
	} {
		z.Eventually(func() error {
			result := z.CLIWithInput(tarOf("../"+hostile, "x"), args...)
			shown := result.Stdout + result.Stderr
			if strings.ContainsFunc(shown, func(r rune) bool {
				return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control)
			}) {
				t.Errorf("zero %q wrote %q", args, shown)
			}
			if !strings.Contains(shown, "MARK") {
				return fmt.Errorf("zero %q does not show the text: %s", args, shown)
			}
			return nil
		})
	}
}
