package signals

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

// MaxBytes bounds a signal's file, and its body unless it is labels or counters.
const MaxBytes = 4 << 10

// Inbox is one pod's signal directory. One goroutine uses it.
type Inbox struct {
	watcher *Watcher
	dir     string
	wake    chan struct{}
	// taken holds each argument's last file open, since a writer may have opened it before it was removed.
	taken map[unit.Signal]*os.File

	// The watcher's mutex guards the rest.
	id        int // 0 while unwatched
	queue     []unit.Signal
	unordered bool // files may have been written unseen
	closed    bool
	window    time.Time
	events    int
	surcharge int
}

// Charge has each write count toward a flood as a request to the socket would in a state.
func (in *Inbox) Charge(state *unit.SignalResponse) {
	extra := surcharge(state)
	in.watcher.mu.Lock()
	defer in.watcher.mu.Unlock()
	in.surcharge = extra
}

// Written receives when there may be something to take. Wake-ups merge.
func (in *Inbox) Written() <-chan struct{} { return in.wake }

func (in *Inbox) markUnordered() {
	in.unordered = true
	loop.Wake(in.wake)
}

// Close stops watching.
func (in *Inbox) Close() {
	in.watcher.mu.Lock()
	defer in.watcher.mu.Unlock()
	in.closed = true
	in.watcher.unwatch(in)
	in.closeFiles()
}

func (in *Inbox) closeFiles() {
	for _, file := range in.taken {
		file.Close()
	}
	clear(in.taken)
}

// Take hands over, in order, every signal whose write has ended by now. The files go once
// record has succeeded, so a signal is never lost, though it may be taken twice.
func (in *Inbox) Take(record func([]unit.SignalRequest) error) error {
	written := in.written()
	var received []unit.SignalRequest
	for _, signal := range written {
		if request, ok := in.read(signal); ok {
			received = append(received, request)
		}
	}
	if len(received) > 0 {
		if err := record(received); err != nil {
			return err
		}
	}
	in.remove(written)
	return nil
}

// Clear discards what a run that is over has written.
func (in *Inbox) Clear() {
	in.remove(in.written())
	in.closeFiles()
}

func (in *Inbox) path(signal unit.Signal) string { return filepath.Join(in.dir, string(signal)) }

func (in *Inbox) remove(signals []unit.Signal) {
	for _, signal := range signals {
		var there, read unix.Stat_t
		file := in.taken[signal]
		if file != nil && unix.Lstat(in.path(signal), &there) == nil && unix.Fstat(int(file.Fd()), &read) == nil && there.Ino != read.Ino {
			continue // a newer one has been moved in
		}
		_ = unix.Unlink(in.path(signal))
	}
}

func (in *Inbox) written() []unit.Signal {
	in.watcher.mu.Lock()
	in.watcher.readEvents()
	queue, unsorted := in.queue, in.unordered || in.id == 0
	in.queue, in.unordered = nil, false
	in.watcher.mu.Unlock()
	if !unsorted {
		return queue
	}
	// The files' times are coarse, and where they tie, the order of unit.Signals decides.
	changed := map[unit.Signal]int64{}
	present := slices.DeleteFunc(slices.Clone(unit.Signals), func(signal unit.Signal) bool {
		var stat unix.Stat_t
		err := unix.Lstat(in.path(signal), &stat)
		changed[signal] = stat.Ctim.Nano()
		return err != nil && !slices.Contains(queue, signal)
	})
	slices.SortStableFunc(present, func(a, b unit.Signal) int { return cmp.Compare(changed[a], changed[b]) })
	return present
}

// read follows no link, waits on no FIFO and reads little.
func (in *Inbox) read(signal unit.Signal) (unit.SignalRequest, bool) {
	var stat unix.Stat_t
	gone := errors.Is(unix.Lstat(in.path(signal), &stat), unix.ENOENT)
	if !gone && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return unit.SignalRequest{}, false
	}
	if !hasArgument(signal) {
		return unit.SignalRequest{Signal: signal}, true
	}
	if !gone {
		fd, err := unix.Open(in.path(signal), unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err != nil {
			return unit.SignalRequest{}, false
		}
		in.taken[signal].Close()
		in.taken[signal] = os.NewFile(uintptr(fd), string(signal))
	}
	text, err := io.ReadAll(io.NewSectionReader(in.taken[signal], 0, MaxBytes+1))
	if err != nil || len(text) > MaxBytes {
		in.taken[signal].Close() // or it would go on filling the pod's directory
		delete(in.taken, signal)
		return unit.SignalRequest{}, false
	}
	request, err := parse(signal, text)
	return request, err == nil && isSafeToRepeat(request.Counters)
}

func hasArgument(signal unit.Signal) bool {
	return signal == unit.Accepting || signal == unit.Release || signal == unit.Reserve || isChange(signal)
}

// parse reads a signal's argument: a JSON object, or the bare value.
func parse(signal unit.Signal, data []byte) (unit.SignalRequest, error) {
	request := unit.SignalRequest{Signal: signal, Accepting: true}
	if !hasArgument(signal) {
		return request, nil
	}
	if isChange(signal) {
		return parseChange(signal, data)
	}
	if signal == unit.Reserve {
		return parseReserve(data)
	}
	text, err := strict.Text(data)
	text = bytes.TrimSpace(text)
	switch {
	case err != nil || len(text) == 0:
	case text[0] == '{' && signal == unit.Accepting:
		err = unit.Validate(unit.Version, "accepting-request", text)
		if err == nil {
			err = json.Unmarshal(text, &request)
		}
	case text[0] == '{':
		err = json.Unmarshal(text, &request)
	case signal == unit.Accepting:
		request.Accepting, err = strconv.ParseBool(string(text))
	default:
		request.Generation, err = strconv.Atoi(string(text))
	}
	switch {
	case signal == unit.Release && (err != nil || request.Generation < 1):
		return request, api.Errorf(api.Invalid, `release names the generation in allocation.json, as in {"generation": 1}`)
	case err != nil:
		return request, api.Errorf(api.Invalid, `accepting takes {"accepting": false}, {"accepting": true} or nothing`)
	}
	return request, nil
}

func parseReserve(data []byte) (unit.SignalRequest, error) {
	request := unit.SignalRequest{Signal: unit.Reserve}
	text, err := strict.Text(data)
	text = bytes.TrimSpace(text)
	switch {
	case err != nil || len(text) == 0:
	case text[0] == '{':
		err = json.Unmarshal(text, &request)
	default:
		request.Seconds, err = strconv.Atoi(string(text))
	}
	if err != nil || request.Seconds < 0 || request.Seconds > unit.MaxReserveSeconds || request.Generation < 0 {
		return request, api.Errorf(api.Invalid, `reserve takes a time of a year at most, as in {"seconds": 30}, or nothing for no end`)
	}
	return request, nil
}
