// Hello is a web server on port 8080 that says which pod it is.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	// PID 1 gets only the signals that it asks for.
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()

	host, err := os.Hostname()
	if err != nil {
		log.Fatal(err)
	}
	greeting := cmp.Or(os.Getenv("GREETING"), "Hello")
	http.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		log.Printf("greeting %s", r.RemoteAddr)
		fmt.Fprintf(w, "%s from %s\n", greeting, host)
	})

	server := &http.Server{Addr: ":8080", ReadHeaderTimeout: 10 * time.Second}
	go func() {
		log.Printf("serving on %s", server.Addr)
		if err := server.ListenAndServe(); stopping.Err() == nil {
			log.Fatal(err)
		}
	}()
	<-stopping.Done()
	if err := server.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
}
