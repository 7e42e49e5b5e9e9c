package helper

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// lateOutputTime is how long, after a command's exit, a child that it left with its outputs can add to them.
	lateOutputTime = 100 * time.Millisecond
	// maxPipeBytes is the most that an unprivileged process can make a pipe hold.
	maxPipeBytes = 1 << 20
	holdTime     = 5 * time.Second
)

// streams are a command's standard input and outputs. A file is nil if it has no such pipe.
type streams struct {
	// terminal, if set, is also stdin and stdout.
	terminal, stdin, stdout, stderr *os.File
	childEnds                       [3]uintptr
	opened                          []int
}

func (s *streams) open(request *Start) (err error) {
	if request.Terminal != nil {
		return s.openTerminal(*request.Terminal)
	}
	if !request.Stdin || request.Quiet {
		null, err := unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return &os.PathError{Op: "open", Path: "/dev/null", Err: err}
		}
		s.giveChild(null, 0, 1, 2)
	}
	if request.Stdin {
		s.stdin, err = s.pipe(0)
	}
	if err == nil && !request.Quiet {
		s.stdout, err = s.pipe(1)
	}
	if err == nil && !request.Quiet {
		s.stderr, err = s.pipe(2)
	}
	return err
}

func (s *streams) giveChild(fd int, as ...int) {
	s.opened = append(s.opened, fd)
	for _, number := range as {
		s.childEnds[number] = uintptr(fd)
	}
}

// pipe gives the helper's end, which alone does not block.
func (s *streams) pipe(childFD int) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	own, child := ends[0], ends[1]
	if childFD == 0 {
		own, child = child, own
	}
	s.giveChild(child, childFD)
	err := unix.SetNonblock(own, true)
	return os.NewFile(uintptr(own), "pipe"), err
}

func (s *streams) openTerminal(size Size) error {
	own, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: "/dev/ptmx", Err: err}
	}
	s.terminal = os.NewFile(uintptr(own), "terminal")
	s.stdin, s.stdout = s.terminal, s.terminal
	if err := unix.IoctlSetPointerInt(own, unix.TIOCSPTLCK, 0); err != nil {
		return os.NewSyscallError("unlocking a terminal", err)
	}
	child, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(own), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		return os.NewSyscallError("opening a terminal", errno)
	}
	s.giveChild(int(child), 0, 1, 2)
	return s.resize(size)
}

func (s *streams) resize(size Size) error {
	return withDescriptor(s.terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(size.Columns), Row: uint16(size.Rows)})
	})
}

// withDescriptor stands in for that of package sockets, which would bring package net into zero-init.
func withDescriptor(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(closed, err)
}

func (s *streams) closeChildEnds() {
	for _, fd := range s.opened {
		unix.Close(fd)
	}
}

func (s *streams) closeOwnEnds() {
	for _, file := range []*os.File{s.stdin, s.stdout, s.stderr} {
		file.Close() // a nil or closed one only gives an error
	}
}

func (s *streams) closeInput() {
	if s.terminal == nil {
		s.stdin.Close()
		return
	}
	const endOfFile = 4 // Ctrl-D
	s.writeInput([]byte{endOfFile}, func() bool { return true })
}

// writeInput drops what nobody reads any more. It reports false if it gave up because the sender has gone.
func (s *streams) writeInput(data []byte, senderGone func() bool) bool {
	for {
		_ = s.stdin.SetWriteDeadline(time.Now().Add(time.Second)) // the write fails too
		n, err := s.stdin.Write(data)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return true
		}
		if senderGone() {
			return false
		}
		data = data[n:]
	}
}

// endOutputs tells the pumps that the command has exited.
func (s *streams) endOutputs() {
	deadline := time.Now().Add(lateOutputTime)
	_ = s.stdout.SetReadDeadline(deadline) // it may have reached its end already
	_ = s.stderr.SetReadDeadline(deadline)
}

func (c *command) pumpAll(s *server, hold bool) {
	start := func() {
		defer c.pumps.Done()
		for kind, file := range map[Kind]*os.File{KindStdout: c.stdout, KindStderr: c.stderr} {
			if file == nil {
				continue
			}
			c.pumps.Add(1)
			s.addBusy(1)
			go func() {
				defer s.addBusy(-1)
				pump(file, func(data []byte) { c.output.write(kind, data) }, c.pumps.Done)
			}()
		}
	}
	if !hold {
		start()
		return
	}
	go func() {
		select {
		case <-c.output.attached:
		case <-time.After(holdTime):
		}
		start()
	}()
}

// pump passes an output on until its end, or until what it held at its deadline is through. It reads on after that,
// since closing it would kill a child that was left to run.
func pump(file *os.File, pass func([]byte), passed func()) {
	defer file.Close()
	var err error
	for err == nil {
		err = readOnce(file, true, pass)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		passed()
		return
	}
	err = file.SetReadDeadline(time.Time{})
	for left := maxPipeBytes; err == nil && left > 0; {
		err = readOnce(file, false, func(data []byte) {
			left -= len(data)
			pass(data)
		})
	}
	passed()
	for readOnce(file, true, func([]byte) {}) == nil {
	}
}

type buffer [64 << 10]byte

// buffers are shared, so that a quiet command holds none.
var buffers = sync.Pool{New: func() any { return new(buffer) }}

var errNoMoreOutput = errors.New("there is no more output")

func readOnce(file *os.File, wait bool, pass func([]byte)) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var n int
	err = raw.Read(func(fd uintptr) (done bool) {
		data := buffers.Get().(*buffer)
		defer buffers.Put(data)
		var err error
		n, err = unix.Read(int(fd), data[:])
		if n > 0 {
			pass(data[:n])
		}
		return !wait || !errors.Is(err, unix.EAGAIN)
	})
	if err == nil && n <= 0 { // a terminal ends with EIO
		return errNoMoreOutput
	}
	return err
}
