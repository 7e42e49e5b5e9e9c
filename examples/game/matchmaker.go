package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/zero/zero/contract/sdk"
	"github.com/zero/zero/schemas/api"
)

func makeMatches(ctx context.Context, self *sdk.Unit) error {
	arena, err := self.Workload("arena")
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /matches", func(w http.ResponseWriter, r *http.Request) {
		m := match{Ticket: rand.Text()}
		userData, _ := json.Marshal(m)
		// The time to live gives the server back if the player never arrives.
		allocation, err := arena.Allocate(r.Context(), "", api.NewAllocation{UserData: userData, TTLSeconds: 60, WaitSeconds: 30})
		if err != nil {
			log.Print(err)
			http.Error(w, "no server is free", http.StatusServiceUnavailable)
			return
		}
		port := allocation.Unit.Ports[0]
		_ = json.NewEncoder(w).Encode(map[string]string{"address": net.JoinHostPort(port.Host, strconv.Itoa(port.Port)),
			"ticket": m.Ticket})
	})
	server := &http.Server{Addr: ":8080", Handler: mux, ReadTimeout: time.Minute}
	context.AfterFunc(ctx, func() { server.Close() })
	return server.ListenAndServe()
}
