package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/runtime/process"
)

// answerTimeout is how long a proxy may leave the agent unanswered before it is killed.
const answerTimeout = 20 * time.Second

// instance is one proxy's process, as the agent sees it.
type instance struct {
	process process.Process
	conn    *net.UnixConn
	// ports are those at which it accepts. outdated means that a new one would have another program or other options.
	ports    []uint16
	outdated bool
	// answered is closed once it has its routes, and ended once its session is over.
	answered, ended chan struct{}
	queued          chan struct{}

	// The Manager's mutex guards the rest.
	queue         []Command
	sent, applied uint64
	unfinished    []netip.Addr
	// overdue runs while a change is unanswered.
	overdue           *time.Timer
	draining, exiting bool
	// counted, unless nil, is closed when it has answered Command.Count.
	counted chan struct{}
}

// readGreeting makes an instance of a proxy that has been dialed, and takes its listening sockets.
func readGreeting(running process.Process, conn *net.UnixConn, held listeners) (*instance, error) {
	first, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4*len(servedPorts)))
	if err := conn.SetReadDeadline(time.Now().Add(answerTimeout)); err != nil {
		return nil, err
	}
	_, controlBytes, _, _, err := conn.ReadMsgUnix(first, control)
	if err != nil {
		return nil, err
	}
	i := &instance{process: running, conn: conn, answered: make(chan struct{}), ended: make(chan struct{}), queued: make(chan struct{}, 1)}
	messages, err := unix.ParseSocketControlMessage(control[:controlBytes])
	for _, message := range messages {
		descriptors, _ := unix.ParseUnixRights(&message) // another kind has none
		i.ports = held.adopt(descriptors)
	}
	if first[0] != protocol {
		err = fmt.Errorf("it speaks protocol %d, not %d", first[0], protocol)
	}
	return i, errors.Join(err, conn.SetReadDeadline(time.Time{}))
}

func (i *instance) enqueue(command Command) {
	i.queue = append(i.queue, command)
	loop.Wake(i.queued)
	if command.Change == nil {
		return
	}
	if i.sent == i.applied {
		i.overdue = time.AfterFunc(answerTimeout, func() { i.conn.Close() })
	}
	i.sent = command.Version
}

// askForCounts has readings that overlap share one command, so a proxy that hangs is sent no more.
func (i *instance) askForCounts() chan struct{} {
	if i.counted == nil {
		i.counted = make(chan struct{})
		i.enqueue(Command{Count: true})
	}
	return i.counted
}

// acknowledge passes over a version that was never sent, or is answered already.
func (i *instance) acknowledge(version uint64) bool {
	if version <= i.applied || version > i.sent {
		return false
	}
	if i.applied == 0 {
		close(i.answered)
	}
	i.applied = version
	if i.applied == i.sent {
		i.overdue.Stop()
	} else {
		i.overdue.Reset(answerTimeout)
	}
	return true
}

// write sends commands in order until the context ends or the connection fails.
func (i *instance) write(ctx context.Context, take func() []Command) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-i.queued:
		}
		for _, command := range take() {
			line, err := json.Marshal(command)
			if err != nil {
				i.conn.Close()
				return
			}
			// A proxy that has just exited may have left its last report to be read, so the reader ends the session.
			if _, err := i.conn.Write(append(line, '\n')); err != nil {
				return
			}
		}
	}
}

// read passes events on until the connection ends, or the proxy sends what is no event.
func (i *instance) read(handle func(Event)) {
	lines := bufio.NewScanner(i.conn)
	lines.Buffer(nil, maxEventBytes)
	for lines.Scan() {
		var event Event
		if json.Unmarshal(lines.Bytes(), &event) != nil {
			return
		}
		handle(event)
	}
}
