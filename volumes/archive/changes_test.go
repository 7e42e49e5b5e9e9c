package archive

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/must"
)

func noProgress(int64, bool) error { return nil }

// mirror is a directory whose changes are sent to a stream.
type mirror struct {
	*Sender
	t      *testing.T
	dir    string
	stream *bytes.Buffer
}

func newMirror(t *testing.T) mirror {
	m := mirror{t: t, dir: t.TempDir(), stream: &bytes.Buffer{}}
	dir := must.Get(os.Open(m.dir))
	t.Cleanup(func() { dir.Close() })
	m.Sender = NewSender(m.stream, dir, 16)
	return m
}

// send is SendChanges without its sync, which would write out all that other tests have on the same disk.
// It relies on the time of each change before now.
func (m mirror) send(ctx context.Context) int64 {
	before := m.counted.count
	m.settled = time.Now().Add(-20 * time.Millisecond).UnixNano()
	must.Do(m.t, m.sendPass(ctx))
	return m.counted.count - before
}

// finish makes the last pass, and requires that the stream gives the directory as it is.
func (m mirror) finish() {
	m.t.Helper()
	must.Do(m.t, m.Finish(m.t.Context(), true))
	to := m.t.TempDir()
	if owned, err := Receive(m.t.Context(), m.stream, to, 16, noProgress); err != nil || !owned {
		m.t.Fatalf("%t, %v", owned, err)
	}
	var got, want bytes.Buffer
	must.Do(m.t, errors.Join(Pack(&got, to), Pack(&want, m.dir)))
	if !bytes.Equal(got.Bytes(), want.Bytes()) {
		m.t.Fatalf("got\n%swant\n%s", shell(m.t, to, listing), shell(m.t, m.dir, listing))
	}
}

func TestOnlyChangedBlocksAreSentAgain(t *testing.T) {
	m := newMirror(t)
	shell(t, m.dir, makeFiles+"; head -c 8000000 /dev/urandom >table")
	must.Do(t, unix.Setxattr(m.dir+"/closed", "user.dropped", []byte("value"), 0))
	if sent := m.send(t.Context()); sent > 8_100_000 {
		t.Errorf("the first pass sent %d bytes", sent)
	}
	for m.send(t.Context()) > 0 { // until every change is old enough to be relied on
	}
	shell(t, m.dir, "for page in 3 4 700; do dd if=/dev/urandom of=table bs=8k seek=$page count=1 conv=notrunc 2>/dev/null; done")
	must.Do(t, unix.Removexattr(m.dir+"/closed", "user.dropped"))
	if sent := m.send(t.Context()); sent < 3*8192 || sent > 4*8192 {
		t.Errorf("%d bytes were sent for three pages", sent)
	}
	m.finish()
}

// changeAtRandom does to a directory one of the things that a pod may. Most fail, which changes nothing.
func changeAtRandom(random *rand.Rand, root *os.Root) {
	name := func() string {
		return []string{"a", "b", "c", "d", "a/a", "a/b", "b/a", "a/a/a"}[random.IntN(8)]
	}
	edit := func(change func(*os.File) error) error {
		file, err := root.OpenFile(name(), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		defer file.Close()
		return change(file)
	}
	offset := random.Int64N(6) * []int64{1, 4096, 5000, 600_000}[random.IntN(4)]
	data := bytes.Repeat([]byte{byte(random.IntN(3))}, random.IntN(20_000))
	switch random.IntN(12) {
	case 0:
		_ = root.Mkdir(name(), 0o750)
	case 1:
		_ = root.RemoveAll(name())
	case 2:
		_ = root.Rename(name(), name())
	case 3:
		_ = root.Link(name(), name())
	case 4:
		_ = root.Symlink(name(), name())
	case 5:
		_ = root.Lchown(name(), random.IntN(3), 0)
	case 6:
		_ = edit(func(f *os.File) error { return f.Truncate(offset) })
	case 7:
		_ = edit(func(f *os.File) error {
			return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, 1<<20)
		})
	default:
		_ = edit(func(f *os.File) error { return failure(f.WriteAt(data, offset)) })
	}
}

func failure[T any](_ T, err error) error { return err }

// countdown is a context that ends after it has been asked some number of times. Each time, it lets something happen.
type countdown struct {
	context.Context
	left   int
	during func()
}

func (c *countdown) Err() error {
	c.during()
	c.left--
	if c.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestTheLastPassMakesUpForWhateverChangedDuringTheOthers(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			m, random := newMirror(t), rand.New(rand.NewPCG(seed, 0))
			root := must.Get(os.OpenRoot(m.dir))
			defer root.Close()
			for range 8 {
				for range random.IntN(12) {
					changeAtRandom(random, root)
				}
				m.send(&countdown{t.Context(), random.IntN(40), func() { changeAtRandom(random, root) }})
			}
			m.finish()
		})
	}
}

func TestAWriteThroughAMappingIsNoticed(t *testing.T) {
	t.Parallel()
	m := newMirror(t)
	shell(t, m.dir, "head -c 8192 /dev/urandom >file")
	file := must.Get(os.OpenFile(m.dir+"/file", os.O_RDWR, 0))
	defer file.Close()
	mapped := must.Get(unix.Mmap(int(file.Fd()), 0, 8192, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	mapped[0]++
	for must.Get(m.SendChanges(t.Context())) > 0 { // until the time of that change is relied on
		time.Sleep(settleTime / 2)
	}
	mapped[0]++
	must.Do(t, unix.Munmap(mapped))
	m.finish()
}

// changeOf is an entry with an action. A write has one run.
func changeOf(out *tar.Writer, kind byte, action, name, target string, offset, size uint64) {
	header := &tar.Header{Typeflag: kind, Name: name, Linkname: target, Uid: 9, Mode: 0o777, PAXRecords: map[string]string{}}
	var body []byte
	if action != "" {
		header.PAXRecords[actionRecord] = action
	}
	if action == actionWrite && kind == tar.TypeReg {
		body = append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, offset), size), 'x')
		header.PAXRecords[lengthRecord], header.Size = "1", int64(len(body))
	}
	if out.WriteHeader(header) == nil { // one that tar cannot hold is left out
		_, _ = out.Write(body)
	}
}

// streamOf has an entry for each line: a type or an action, a name, and a link's target. An absolute path starts beside the volume.
func streamOf(script, outside string) io.Reader {
	var stream bytes.Buffer
	out := tar.NewWriter(&stream)
	for line := range strings.Lines(script) {
		line = strings.ReplaceAll(strings.Join(strings.Fields(line), " "), " /", " "+outside+"/")
		switch words := append(strings.Fields(line), ""); {
		case len(words) < 3:
		case len(words[0]) == 1:
			changeOf(out, words[0][0], "", words[1], words[2], 0, 0)
		case words[0] == "overrun":
			changeOf(out, tar.TypeReg, actionWrite, words[1], "", 1<<63, 1<<63)
		default:
			changeOf(out, tar.TypeReg, words[0], words[1], "", 0, 1)
		}
	}
	_ = out.Flush()
	return &stream
}

func TestChangesStayInsideTheirVolume(t *testing.T) {
	for script, why := range map[string]string{
		"write ../outside/file":             "leads out",
		"remove /file":                      "leads out",
		"remove .":                          "not a change",
		"0 plain":                           "not a change",
		"unknown name":                      "not a change",
		"2 link /file\nwrite link":          "not a regular file",
		"6 pipe\nwrite pipe":                "not a regular file",
		"2 link /\nwrite link/file":         "through a link",
		"2 link /\nremove link/file":        "through a link",
		"2 link /\n5 link":                  "through a link",
		"2 link /\n1 twin link/file":        "through a link",
		"2 link /file\n1 twin link\n6 twin": "twice",
		"4 disk":                            "device",
		"overrun file":                      "past its end",
		"2 link /\nremove link\nwrite a":    "cut short",
	} {
		inside, outside, check := siblingDirs(t)
		if _, err := Receive(t.Context(), streamOf(script, outside), inside, 16, noProgress); !errors.Is(err, ErrRefused) ||
			!strings.Contains(err.Error(), why) {
			t.Errorf("%q: want a refusal with %q, and got %v", script, why, err)
		}
		check()
	}
}

func receiveInside(t *testing.T, stream func(outside string) io.Reader) {
	inside, outside, check := siblingDirs(t)
	_, err := Receive(t.Context(), stream(outside), inside, 1, noProgress)
	check()
	if err != nil && !errors.Is(err, ErrRefused) {
		t.Fatal(err)
	}
}

func FuzzVolumeChanges(f *testing.F) {
	f.Add(must.Get(io.ReadAll(streamOf("5 d\nwrite d/file\n1 twin d/file\nremove d\nend .", ""))))
	f.Fuzz(func(t *testing.T, data []byte) {
		receiveInside(t, func(string) io.Reader { return bytes.NewReader(data) })
	})
}

// No path climbs past the test's own folder.
func FuzzVolumeChangeEntries(f *testing.F) {
	f.Add("5 d\n2 d/up ..\nwrite d/up/file\n2 link /file\n1 twin link\nremove twin\nend .")
	f.Fuzz(func(t *testing.T, script string) {
		if strings.Count(script, "..") <= 1 {
			receiveInside(t, func(outside string) io.Reader { return streamOf(script, outside) })
		}
	})
}
