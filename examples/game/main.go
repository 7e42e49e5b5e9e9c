// Game is a guessing game over UDP, and its matchmaker, on the SDK.
//
//	game server       a unit of the pool arena
//	game matchmaker   answers POST /matches with a server's address and a ticket
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/zero/zero/contract/sdk"
)

// match is the user data with which the matchmaker allocates a server.
type match struct {
	Ticket string `json:"ticket"`
}

func main() {
	roles := map[string]func(context.Context, *sdk.Unit) error{"server": serve, "matchmaker": makeMatches}
	if len(os.Args) != 2 || roles[os.Args[1]] == nil {
		log.Fatal("usage: game server|matchmaker")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	self, err := sdk.Open()
	if err == nil {
		err = roles[os.Args[1]](ctx, self)
	}
	if ctx.Err() == nil {
		log.Fatal(err)
	}
}
