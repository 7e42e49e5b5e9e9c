// Package probe is the process in the conformance suite's pods. It decides nothing:
// it does what the suite asks over HTTP, and says what it saw.
package probe

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/go-json-experiment/json"
)

const (
	// SteerPort serves the calls.
	SteerPort = 8080
	// EchoPort answers each TCP line and each UDP datagram with the pod's name: its unit's key, if it knows that.
	EchoPort = 7000
)

// Call is something that a probe can be asked, as POST /NAME.
type Call[In, Out any] struct {
	Name string
	do   func(context.Context, In) (Out, error)
}

// None is a call's lack of an argument or a result.
type None struct{}

// The calls.
var (
	Look   = Call[None, View]{"look", look}
	Write  = Call[File, None]{"write", write}
	Send   = Call[Request, Answer]{"send", send}
	Reread = Call[string, Readings]{"reread", reread}
	Tamper = Call[None, []string]{"tamper", tamper}
	Reach  = Call[Attempt, Outcome]{"reach", reach}
	Crash  = Call[None, None]{"crash", func(context.Context, None) (None, error) { os.Exit(1); return None{}, nil }}
)

func (c Call[In, Out]) serve(mux *http.ServeMux) {
	mux.HandleFunc("POST /"+c.Name, func(w http.ResponseWriter, r *http.Request) {
		var in In
		var out Out
		err := json.UnmarshalRead(http.MaxBytesReader(w, r.Body, 1<<20), &in)
		if err == nil {
			out, err = c.do(r.Context(), in)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_ = json.MarshalWrite(w, out)
	})
}

// Run serves until the context ends.
func Run(ctx context.Context) error {
	streams, err := net.Listen("tcp", fmt.Sprint(":", EchoPort))
	if err != nil {
		return err
	}
	defer streams.Close()
	packets, err := net.ListenPacket("udp", fmt.Sprint(":", EchoPort))
	if err != nil {
		return err
	}
	defer packets.Close()
	name := os.Getenv("ZAROZ_UNIT_KEY") + "\n"
	go echoStreams(streams, name)
	go echoPackets(packets, name)
	for _, port := range []int{WebPort, UnitWebPort} {
		web, err := net.Listen("tcp", fmt.Sprint(":", port))
		if err != nil {
			return err
		}
		defer web.Close()
		go serveWeb(web, name)
	}

	mux := http.NewServeMux()
	for _, call := range []interface{ serve(*http.ServeMux) }{Look, Write, Send, Reread, Tamper, Reach, Crash} {
		call.serve(mux)
	}
	server := &http.Server{Addr: fmt.Sprint(":", SteerPort), Handler: mux, ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func echoStreams(listener net.Listener, name string) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go echo(conn, name)
	}
}

func echo(conn net.Conn, name string) {
	defer conn.Close()
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		_, _ = io.WriteString(conn, name)
	}
}

func echoPackets(packets net.PacketConn, name string) {
	for buffer := make([]byte, 64); ; {
		_, from, err := packets.ReadFrom(buffer)
		if err != nil {
			return
		}
		_, _ = packets.WriteTo([]byte(name), from)
	}
}
