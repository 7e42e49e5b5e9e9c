package control

import (
	"context"
	"os"
	"path/filepath"
	"reflect"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/server"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

// register lists this process in the store, and keeps ClientFile up to date. It gives the URLs of all processes.
func (p *process) register(ctx context.Context) (urls []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	urls = []string{p.url}
	if p.store.Shared() {
		if err := p.store.Announce(ctx, p.url, ""); err != nil {
			return nil, err
		}
		members, err := p.store.Reader(ctx).Members()
		if err != nil {
			return nil, err
		}
		urls = nil
		for _, member := range members {
			if member.KeyRequest == "" {
				urls = append(urls, member.URL)
			}
		}
	}
	return urls, p.writeClientFile(ctx, urls)
}

func (p *process) publishMembers(ctx context.Context, s *server.Server) error {
	urls, err := p.register(ctx)
	if err != nil {
		return err
	}
	_, err = s.Engine.Update(ctx, func(tx *state.Tx) error {
		commands.SetControls(tx, urls)
		return nil
	})
	return err
}

func (p *process) followMembers(ctx context.Context, s *server.Server) {
	for loop.Sleep(ctx, memberPeriod) {
		_ = p.publishMembers(ctx, s) // a store that fails ends the term
	}
}

func readClientFile(dir string) (config api.ClientConfig) {
	if data, err := os.ReadFile(filepath.Join(dir, ClientFile)); err == nil {
		text, _ := strict.Text(data)
		_ = json.Unmarshal(text, &config)
	}
	return config
}

func (p *process) writeClientFile(ctx context.Context, urls []string) error {
	sealed, err := state.ReadAdminToken(p.store.Reader(ctx))
	if err != nil || sealed == nil {
		return err
	}
	token, err := p.vault.Open(commands.AdminToken, sealed)
	if err != nil {
		return err
	}
	config := api.ClientConfig{URL: p.url, CA: p.authority.PEM(), Token: string(token)}
	if len(urls) > 1 {
		config.URLs = urls
	}
	if reflect.DeepEqual(config, readClientFile(p.dir)) {
		return nil
	}
	data, err := json.Marshal(config, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return fsutil.WriteDurably(filepath.Join(p.dir, ClientFile), append(data, '\n'), 0o600)
}
