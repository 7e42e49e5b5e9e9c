package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"time"

	"github.com/zero/zero/contract/sdk"
	"github.com/zero/zero/schemas/api"
)

const longestMatch = 10 * time.Minute

// guess is a datagram of the form "TICKET NUMBER".
type guess struct {
	ticket string
	number int
	reply  func(string)
}

func serve(ctx context.Context, self *sdk.Unit) error {
	socket, err := net.ListenPacket("udp", ":7777")
	if err != nil {
		return err
	}
	guesses := make(chan guess)
	go receive(socket, guesses)
	if _, err := self.Ready(ctx); err != nil {
		return err
	}
	for {
		state, err := self.AwaitAllocation(ctx)
		if err == nil {
			err = host(ctx, self, state, guesses)
		}
		if err != nil {
			return err
		}
	}
}

func receive(socket net.PacketConn, guesses chan<- guess) {
	for buffer := make([]byte, 128); ; {
		n, from, err := socket.ReadFrom(buffer)
		if err != nil {
			log.Fatal(err)
		}
		g := guess{reply: func(text string) { _, _ = socket.WriteTo([]byte(text), from) }}
		if _, err := fmt.Sscan(string(buffer[:n]), &g.ticket, &g.number); err == nil {
			guesses <- g
		}
	}
}

// host plays one match, and returns the unit to the pool.
func host(ctx context.Context, self *sdk.Unit, state sdk.State, guesses <-chan guess) error {
	allocation := *state.Allocation
	over := func(s sdk.State) bool { return s.Allocation == nil || s.Allocation.ID != allocation.ID }
	playing, end := context.WithTimeout(ctx, longestMatch)
	defer end()
	go func() { // the allocation lapses if no player comes
		_, _ = self.Await(playing, over)
		end()
	}()

	var m match
	if json.Unmarshal(state.UserData, &m) == nil && m.Ticket != "" {
		play(playing, m, guesses, func() bool {
			now, err := self.Busy(ctx)
			return err == nil && !over(now)
		})
	}
	_, err := self.Release(ctx, allocation.Generation)
	if api.Is(err, api.Conflict) {
		_, err = self.Idle(ctx)
	}
	return err
}

// play answers the ticket's holder until the number is found. It first asks whether the match may begin.
func play(ctx context.Context, m match, guesses <-chan guess, begin func() bool) {
	secret, begun := 1+rand.IntN(100), false
	for {
		select {
		case <-ctx.Done():
			return
		case g := <-guesses:
			if g.ticket != m.Ticket {
				continue
			}
			begun = begun || begin()
			if !begun {
				return
			}
			g.reply([]string{"higher", "correct", "lower"}[1+cmp.Compare(g.number, secret)])
			if g.number == secret {
				return
			}
		}
	}
}
