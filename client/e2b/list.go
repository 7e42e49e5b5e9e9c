package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

const (
	maxPageItems = 100

	stateRunning, statePaused = "running", "paused"
)

// identity is in every description of a sandbox.
type identity struct {
	ID          string `json:"sandboxID"`
	Template    string `json:"templateID"`
	Alias       string `json:"alias"`
	Client      string `json:"clientID"`
	Domain      string `json:"domain"`
	EnvdVersion string `json:"envdVersion"`
}

func (s sandbox) identity() identity {
	return identity{ID: s.id, Template: s.template, Alias: s.template, Client: "zero", Domain: s.bridge.Domain, EnvdVersion: envdVersion}
}

type description struct {
	identity
	State     string            `json:"state"`
	Metadata  map[string]string `json:"metadata"`
	StartedAt time.Time         `json:"startedAt"`
	EndAt     time.Time         `json:"endAt"`
	CPUs      int               `json:"cpuCount"`
	MemoryMiB int               `json:"memoryMB"`
	DiskMiB   int               `json:"diskSizeMB"`
	Lifecycle struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`
	Network struct {
		AllowPublicTraffic bool `json:"allowPublicTraffic"`
	} `json:"network"`
}

func (s sandbox) describe(u api.Unit) description {
	d := description{
		identity: s.identity(), State: stateRunning, Metadata: metadataOf(u),
		StartedAt: u.CreatedAt, EndAt: cmp.Or(u.ExpiresAt, u.CreatedAt),
		CPUs: int(math.Ceil(u.Main.CPU)), MemoryMiB: u.Main.MemoryMiB, DiskMiB: u.Main.DiskMiB,
	}
	d.Lifecycle.OnTimeout, d.Network.AllowPublicTraffic = "kill", !s.isPrivate()
	if onTimeout(u) == api.ExpiryStops {
		d.Lifecycle.OnTimeout = "pause"
	}
	if isPaused(u) {
		d.State = statePaused
	}
	return d
}

// position sorts as the time of creation does, and is the token of the page that follows the sandbox.
func (d description) position() string { return fmt.Sprintf("%020d-%s", d.StartedAt.UnixNano(), d.ID) }

// sandboxes lists those of some templates that have some metadata. A unit that the bridge has not made is none.
func (b *Bridge) sandboxes(ctx context.Context, templates []string, metadata map[string]string) (found []description, _ error) {
	for _, template := range templates {
		list, err := client.Get(ctx, b.control, api.ListUnits, client.At(b.Namespace, template).WithLabels(metadata))
		if err != nil && !api.Is(err, api.NotFound) { // a deleted template must not hide the others
			return nil, err
		}
		for _, u := range list.Units {
			if s, err := b.sandbox(u.Key); err == nil && s.template == template && !isGone(u) && !publishesAny(u, metadata) {
				found = append(found, s.describe(u))
			}
		}
	}
	return found, nil
}

// publishesAny reports whether a unit matches some metadata only by a label that its own pod has published.
func publishesAny(u api.Unit, metadata map[string]string) bool {
	return slices.ContainsFunc(u.PublishedLabels, func(name string) bool {
		_, wanted := metadata[name]
		return wanted
	})
}

type listQuery struct {
	metadata     map[string]string
	states       []string
	startedAfter time.Time
	// direction is 1 for the oldest first, and -1 for the newest.
	direction, limit int
	after            string
}

func parseListQuery(query url.Values) (q listQuery, err error) {
	invalid := func(name, wanted string) error { return api.Errorf(api.Invalid, "%s must be %s", name, wanted) }
	q.states = strings.Split(cmp.Or(strings.Join(query["state"], ","), stateRunning+","+statePaused), ",")
	if slices.ContainsFunc(q.states, func(state string) bool { return state != stateRunning && state != statePaused }) {
		return q, invalid("state", "running, paused or both")
	}
	q.limit, err = strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPageItems)))
	if err != nil || q.limit < 1 || q.limit > maxPageItems {
		return q, invalid("limit", fmt.Sprint("from 1 to ", maxPageItems))
	}
	if text := query.Get("startedAfter"); text != "" {
		q.startedAfter, err = time.Parse(time.RFC3339, text)
		if err != nil {
			return q, invalid("startedAfter", "a time such as 2027-01-31T12:00:00Z")
		}
	}
	switch query.Get("order") {
	case "asc":
		q.direction = 1
	case "desc", "":
		q.direction = -1
	default:
		return q, invalid("order", "asc or desc")
	}
	q.after = query.Get("nextToken")
	q.metadata, err = parseMetadata(query.Get("metadata"))
	return q, err
}

// parseMetadata reads a query string whose names and values the SDKs have escaped once more.
func parseMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	metadata := map[string]string{}
	for escaped := range pairs {
		name, nameErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(pairs.Get(escaped))
		metadata[name] = value
		err = errors.Join(err, nameErr, valueErr)
	}
	if err != nil {
		return nil, api.Errorf(api.Invalid, "metadata must be NAME=VALUE pairs, escaped as in a URL: %.200v", err)
	}
	return metadata, checkMetadata(metadata)
}

// page gives the sandboxes that the query asks for, with the token of the next page if there is one.
func (q listQuery) page(all []description) (page []description, next string) {
	page = slices.DeleteFunc(all, func(d description) bool {
		return !slices.Contains(q.states, d.State) || d.StartedAt.Before(q.startedAfter) ||
			q.after != "" && strings.Compare(d.position(), q.after) != q.direction
	})
	slices.SortFunc(page, func(a, b description) int {
		return q.direction * cmp.Or(a.StartedAt.Compare(b.StartedAt), cmp.Compare(a.ID, b.ID))
	})
	if len(page) > q.limit {
		return page[:q.limit], page[q.limit-1].position()
	}
	return page, ""
}

func (b *Bridge) list(w http.ResponseWriter, r *http.Request) error {
	query, err := parseListQuery(r.URL.Query())
	if err != nil {
		return err
	}
	templates := b.Templates
	if name := r.URL.Query().Get("template"); name != "" {
		template, err := b.template(name)
		if err != nil {
			return err
		}
		templates = []string{template}
	}
	all, err := b.sandboxes(r.Context(), templates, query.metadata)
	if err != nil {
		return err
	}
	page, next := query.page(all)
	if next != "" {
		w.Header().Set("X-Next-Token", next)
	}
	answer(w, http.StatusOK, page)
	return nil
}
