// Actor is a pod's process that tests steer from outside. On TCP port 8080 it passes /zaroz/… on to its
// signal.sock and exits with 1 at /crash; on UDP port 7777 it answers with its unit's key.
// With the argument ready it signals so at its start, and with release it also releases each allocation at once.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

var socket = &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", os.Getenv("ZAROZ_DIR")+"/signal.sock")
}}}

func main() {
	listener, err := net.Listen("tcp", ":8080")
	if err != nil {
		log.Fatal(err)
	}
	packets, err := net.ListenPacket("udp", ":7777")
	if err != nil {
		log.Fatal(err)
	}
	go echoKey(packets)
	if len(os.Args) > 1 {
		go act(slices.Contains(os.Args, "release"))
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "zaroz"})
	proxy.Transport = socket.Transport
	http.Handle("/zaroz/", http.StripPrefix("/zaroz", proxy))
	http.HandleFunc("/crash", func(http.ResponseWriter, *http.Request) { os.Exit(1) })
	http.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, os.Getenv("ZAROZ_UNIT_KEY")) })
	log.Fatal(http.Serve(listener, nil))
}

func echoKey(packets net.PacketConn) {
	for buffer := make([]byte, 64); ; {
		if _, from, err := packets.ReadFrom(buffer); err == nil {
			_, _ = packets.WriteTo([]byte(os.Getenv("ZAROZ_UNIT_KEY")), from)
		}
	}
}

type state struct {
	Version    int64
	Allocation *struct{ Generation int }
}

func act(release bool) {
	for now := call(http.MethodPost, "/signals/ready", ""); release; {
		if now.Allocation == nil {
			now = call(http.MethodGet, fmt.Sprint("/state?after=", now.Version), "")
		} else {
			now = call(http.MethodPost, "/signals/release", fmt.Sprint(now.Allocation.Generation))
		}
	}
}

// call goes on trying while the agent is away. A refusal gives the zero state, after which the next look does not wait.
func call(method, path, body string) (now state) {
	for ; ; time.Sleep(20 * time.Millisecond) {
		request, _ := http.NewRequest(method, "http://zaroz"+path, strings.NewReader(body))
		response, err := socket.Do(request)
		if err != nil {
			continue
		}
		answer, err := io.ReadAll(response.Body)
		response.Body.Close()
		if err == nil && json.Unmarshal(answer, &now) == nil {
			return now
		}
	}
}
