package routes

import (
	"context"
	"errors"
	"log/slog"

	"github.com/zero/zero/network/egress"
	"github.com/zero/zero/network/nft"
)

// lookUps gives what pods have looked up, once the keeper has closed what their hosts no longer cover.
// A flow that was deleted sooner would be admitted again by its next packet.
func (r *Routes) lookUps() (map[string][]egress.LookUp, error) {
	r.applying.Lock()
	defer r.applying.Unlock()
	r.mutex.Lock()
	behind := r.model.dirty.allNames
	r.mutex.Unlock()
	if behind {
		return nil, errors.New("DNS has yet to take the pods' hosts")
	}
	ctx, cancel := context.WithTimeout(context.Background(), keeperTimeout)
	defer cancel()
	lookUps, err := r.config.Keeper.LookUps(ctx)
	if err != nil { // as with a keeper of the first release, which opens nothing by name
		slog.Warn("cannot tell what pods have looked up, so their connections to hosts are ended", "error", err)
	}
	return lookUps, nil
}

// Flows lists the node's tracked connections. It takes longer the more there are.
func (r *Routes) Flows() ([]nft.Flow, error) { return r.table.Flows(false) }
