// Actor is a pod's process that tests steer from outside. On TCP port 8080 it passes /zaroz/… on to its
// signal.sock and exits with 1 at /crash; on UDP port 7777 it answers with its unit's key.
// At /log and /bytes it makes load for the benchmark.
// With the argument ready it signals so at its start, and with release it also releases each allocation at once.
// With seats it counts every player but one out at once.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"runtime"
	"slices"
	"time"
)

var socketPath = os.Getenv("ZAROZ_DIR") + "/signal.sock"

func main() {
	runtime.GOMAXPROCS(1) // many run at once, and each does little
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
		go act(slices.Contains(os.Args, "release"), slices.Contains(os.Args, "seats"))
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "zaroz"})
	proxy.Transport = &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socketPath)
	}}
	http.Handle("/zaroz/", http.StripPrefix("/zaroz", proxy))
	http.HandleFunc("/log", writeLog)
	http.HandleFunc("/bytes", sendBytes)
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
	Counters   struct {
		Counters struct{ Players struct{ Count int } }
	}
}

// act keeps one connection to the socket, and makes another when the agent has been away.
func act(release, seats bool) {
	for ; ; time.Sleep(20 * time.Millisecond) {
		conn, err := net.Dial("unix", socketPath)
		if err != nil {
			continue
		}
		answers := bufio.NewReader(conn)
		now, err := call(conn, answers, "POST /signals/ready", "")
		for release && err == nil {
			if now.Allocation == nil {
				now, err = call(conn, answers, fmt.Sprint("GET /state?after=", now.Version), "")
			} else {
				now, err = call(conn, answers, "POST /signals/release", fmt.Sprint(now.Allocation.Generation))
			}
		}
		for seats && err == nil {
			if count := now.Counters.Counters.Players.Count; count <= 1 {
				now, err = call(conn, answers, fmt.Sprint("GET /state?after=", now.Version), "")
			} else {
				now, err = call(conn, answers, "POST /signals/counters", fmt.Sprintf(`{"counters": {"players": {"add": %d}}}`, 1-count))
			}
		}
		conn.Close()
		if err == nil {
			return
		}
	}
}

func call(conn net.Conn, answers *bufio.Reader, request, body string) (now state, _ error) {
	if _, err := fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: zaroz\r\nContent-Length: %d\r\n\r\n%s", request, len(body), body); err != nil {
		return now, err
	}
	response, err := http.ReadResponse(answers, nil)
	if err != nil {
		return now, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return now, errors.New(response.Status)
	}
	return now, json.NewDecoder(response.Body).Decode(&now)
}
