// Site is a web application for the tests of host names. It exits at once on SIGTERM, so any request that it still has then fails.
// It serves HTTP/1.1 on port 8080, and a gRPC service that echoes strings on port 9090.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func main() {
	calls, err := net.Listen("tcp", ":9090")
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(grpc.NewServer(grpc.UnknownServiceHandler(echoCall)).Serve(calls)) }()
	http.HandleFunc("/", describe)
	http.HandleFunc("/socket", echoSocket)
	http.HandleFunc("/events", sendEvents)
	http.HandleFunc("/held", hold)
	http.HandleFunc("/next", func(http.ResponseWriter, *http.Request) { next <- struct{}{} })
	log.Fatal(http.ListenAndServe(":8080", nil))
}

// describe answers with a lab.SiteAnswer.
func describe(w http.ResponseWriter, r *http.Request) {
	name := os.Getenv("HOSTNAME") // WORKLOAD-KEY
	dash := strings.LastIndexByte(name, '-')
	size, _ := io.Copy(io.Discard, r.Body)
	_ = json.NewEncoder(w).Encode(struct {
		Workload, Key, Host, URI string
		Header                   http.Header
		BodyBytes                int64
	}{name[:dash], name[dash+1:], r.Host, r.RequestURI, r.Header, size})
}

// next lets a request for /next send one event, or end a request that is held.
var next = make(chan struct{})

func hold(w http.ResponseWriter, r *http.Request) {
	log.Print("holding a request")
	<-next
	describe(w, r)
}

func sendEvents(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for i := 1; http.NewResponseController(w).Flush() == nil; i++ {
		select {
		case <-next:
			fmt.Fprintf(w, "data: %d\n\n", i)
		case <-r.Context().Done():
			return
		}
	}
}

func echoSocket(w http.ResponseWriter, r *http.Request) {
	if socket, err := websocket.Accept(w, r, nil); err == nil {
		stream := websocket.NetConn(r.Context(), socket, websocket.MessageText)
		defer stream.Close()
		_, _ = io.Copy(stream, stream)
	}
}

// echoCall sends each message back, and their number in the trailer echoed.
func echoCall(_ any, stream grpc.ServerStream) error {
	for count := 0; ; count++ {
		var message wrapperspb.StringValue
		if err := stream.RecvMsg(&message); errors.Is(err, io.EOF) {
			stream.SetTrailer(metadata.Pairs("echoed", strconv.Itoa(count)))
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.SendMsg(&message); err != nil {
			return err
		}
	}
}
