package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"
)

// ask requests from a client's pod the name of the workload at an address. Only web may ever answer.
func (r *run) ask(from *actor, address string) error {
	ctx, cancel := context.WithTimeout(r.ctx, 3*time.Second)
	defer cancel()
	answer, err := from.Get(ctx, "http://"+address+"/workload")
	if err == nil && answer != web && from.alive() {
		return firewallHolds.Broken("%v has reached %s at %s", from, answer, address)
	}
	return err
}

func (r *run) request(random *rand.Rand) error {
	from, err := pick(random, r.census.living(caller))
	if err == nil && r.judge(r.ask(from, "web:8080")) != nil {
		err = fmt.Errorf("web does not answer %v", from)
	}
	return err
}

// trespass tries what the client's spec does not allow. It has made progress if it is refused.
func (r *run) trespass(random *rand.Rand) error {
	addresses := []string{outside, outside}
	for _, a := range slices.Concat(r.census.living(db), r.census.living(arena)) {
		addresses = append(addresses, a.Address.String()+":8080")
	}
	address, _ := pick(random, addresses)
	from, err := pick(random, r.census.living(caller))
	if err != nil {
		return err
	}
	if errors.Is(r.judge(r.ask(from, address)), syscall.ECONNREFUSED) {
		return nil
	}
	return errNothingToDo
}
