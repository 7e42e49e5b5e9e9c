package sdk

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// Workload steers the units of one workload. It is safe for concurrent use.
// Allocate, Units and Events try again while control is away; the other calls then fail with api.Unavailable.
type Workload struct{ api caller }

// Workload is a workload that the pod's principal lists. Each request reads the token afresh.
func (u *Unit) Workload(name string) (*Workload, error) {
	address := os.Getenv("ZAROZ_API_URL")
	if address == "" {
		return nil, fmt.Errorf(`ZAROZ_API_URL is not set: give the pod "principal": {"workloads": [%q]}`, name)
	}
	var identity unit.Identity
	if err := u.read("unit.json", &identity); err != nil {
		return nil, err
	}
	return newWorkload(address, identity.Namespace, name, nil, func() (string, error) {
		token, err := os.ReadFile(filepath.Join(u.dir, "credentials", "token"))
		return string(token), err
	})
}

// Connect is Unit.Workload for a program outside the cluster, which has a client's config.
func Connect(config api.ClientConfig, namespace, name string) (*Workload, error) {
	roots := x509.NewCertPool()
	if !strings.HasPrefix(config.URL, "https://") || !roots.AppendCertsFromPEM([]byte(config.CA)) {
		return nil, errors.New(`the config needs a "url" that starts with https://, and a PEM certificate in "ca"`)
	}
	return newWorkload(config.URL, namespace, name, &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13}, func() (string, error) {
		return config.Token, nil
	})
}

func newWorkload(address, namespace, name string, secure *tls.Config, token func() (string, error)) (*Workload, error) {
	for _, part := range []string{namespace, name} {
		if err := spec.CheckName(part); err != nil {
			return nil, fmt.Errorf("the workload %q of the namespace %q: %w", name, namespace, err)
		}
	}
	return &Workload{caller{
		base:  strings.TrimSuffix(address, "/") + "/v1/namespaces/" + namespace + "/workloads/" + name,
		http:  &http.Client{Transport: &http.Transport{TLSClientConfig: secure, MaxIdleConnsPerHost: 64}},
		token: token,
	}}, nil
}

// Allocate allocates a unit, or fails with api.Exhausted. The same key gives the same allocation, and an empty one is made up.
// Set TTLSeconds, so that a unit comes back if the context ends before the answer.
func (w *Workload) Allocate(ctx context.Context, idempotencyKey string, wanted api.NewAllocation) (api.Allocation, error) {
	key := cmp.Or(idempotencyKey, rand.Text())
	return sendWithRetries[api.Allocation](ctx, w.api,
		request{method: http.MethodPost, path: "/allocations", idempotencyKey: key, body: wanted})
}

// Units lists the units, with the sequence after which Events follows the list.
func (w *Workload) Units(ctx context.Context) (api.Units, error) {
	return sendWithRetries[api.Units](ctx, w.api, request{method: http.MethodGet, path: "/units"})
}

func (w *Workload) onUnit(ctx context.Context, method, key, verb string, body any) (api.Unit, error) {
	if faults := api.CheckKey(key); len(faults) > 0 {
		return api.Unit{}, api.InvalidDocument(faults)
	}
	return send[api.Unit](ctx, w.api, request{method: method, path: "/units/" + key + verb, body: body})
}

// Start starts a unit, and creates it if it is absent.
func (w *Workload) Start(ctx context.Context, key string, start api.UnitStart) (api.Unit, error) {
	return w.onUnit(ctx, http.MethodPost, key, "/start", start)
}

// Stop drains a unit, and keeps it stopped.
func (w *Workload) Stop(ctx context.Context, key string, stop api.UnitStop) (api.Unit, error) {
	return w.onUnit(ctx, http.MethodPost, key, "/stop", stop)
}

// Update changes a unit's labels or user data.
func (w *Workload) Update(ctx context.Context, key string, change api.UnitChange) (api.Unit, error) {
	return w.onUnit(ctx, http.MethodPatch, key, "", change)
}

// Modify reads a unit, and changes it as decide says. If another caller has changed it meanwhile, it reads it and asks again.
func (w *Workload) Modify(ctx context.Context, key string, decide func(api.Unit) (api.UnitChange, error)) (api.Unit, error) {
	for {
		before, err := w.onUnit(ctx, http.MethodGet, key, "", nil)
		if err != nil {
			return before, err
		}
		change, err := decide(before)
		if err != nil {
			return before, err
		}
		after, err := send[api.Unit](ctx, w.api,
			request{method: http.MethodPatch, path: "/units/" + key, ifMatch: before.Version, body: change})
		if !api.Is(err, api.Changed) {
			return after, err
		}
	}
}

// Release ends a unit's allocation, and replaces its pod.
func (w *Workload) Release(ctx context.Context, key string, release api.UnitRelease) (api.Unit, error) {
	return w.onUnit(ctx, http.MethodPost, key, "/release", release)
}

// Delete drains a unit, and removes it.
func (w *Workload) Delete(ctx context.Context, key string) error {
	_, err := w.onUnit(ctx, http.MethodDelete, key, "", nil)
	return err
}

// Events follows the events after a sequence, each once and in order. It ends with an error: api.Gone if the next is no longer kept.
func (w *Workload) Events(ctx context.Context, after int) iter.Seq2[unit.Event, error] {
	return func(yield func(unit.Event, error) bool) {
		for after := after; ; {
			page, err := sendWithRetries[api.Events](ctx, w.api,
				request{method: http.MethodGet, path: fmt.Sprint("/units/events?wait_seconds=30&after=", after)})
			if err != nil {
				yield(unit.Event{}, err)
				return
			}
			for _, event := range page.Events {
				after = event.Sequence
				if !yield(event, nil) {
					return
				}
			}
		}
	}
}
