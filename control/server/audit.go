package server

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"strings"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// audited has whatever a request changes put in the record, whichever route it takes.
// Allocations and principals' calls would crowd the rest out, and have their events.
func audited(endpoint api.Endpoint, r *http.Request, token state.Token) *http.Request {
	reads := endpoint.Method == http.MethodGet && endpoint.Status != http.StatusSwitchingProtocols
	if reads || token.Name == "" || token.Principal != "" || endpoint.Name == api.Allocate.Name || endpoint.Name == api.ReleaseUnit.Name {
		return r
	}
	query := r.URL.Query()
	entry := api.AuditEntry{By: token.Name, Action: endpoint.Name, Namespace: r.PathValue("namespace"),
		Name: cmp.Or(r.PathValue("name"), query.Get("name"))}
	if key := r.PathValue("key"); key != "" {
		entry.Detail = "unit " + key
	} else if query.Has("version") {
		entry.Detail = "version " + query.Get("version")
	}
	return engine.Audited(r, entry)
}

// addDetail says more in the call's entry.
func (c call) addDetail(text string) {
	if entry := engine.AuditEntry(c.Context()); entry != nil {
		entry.Detail = strings.TrimPrefix(entry.Detail+": "+text, ": ")
	}
}

// describe adds to the call's entry what its answer says and its path does not.
func (c call) describe(outcome any) {
	entry := engine.AuditEntry(c.Context())
	if entry == nil || entry.Sequence != 0 {
		return
	}
	switch outcome := outcome.(type) {
	case api.Unit:
		entry.Detail = "unit " + outcome.Key
	case api.Secret:
		entry.Detail = fmt.Sprint("version ", outcome.Version)
	case api.Namespace:
		entry.Namespace = outcome.Name
	case api.Token:
		entry.Name = outcome.Name
	case api.Grant:
		entry.Name = outcome.Name
	case api.Operation:
		if outcome.Snapshot != "" {
			entry.Detail = "snapshot " + outcome.Snapshot
		}
	case api.Images:
		var pushed []string
		for _, image := range outcome.Images {
			entry.Name, pushed = cmp.Or(entry.Name, image.Name), append(pushed, image.Name+"@"+image.Digest)
		}
		entry.Detail = fmt.Sprintf("%.1000s", strings.Join(pushed, ", "))
	case api.Node:
		if entry.Action == api.LabelNode.Name {
			entry.Detail = fmt.Sprintf("%.1000s", spec.FormatLabels(outcome.Labels, ", "))
		}
	}
}

// auditAccess records an exec or a forward. A store that is full must not lock an operator out of the pods.
func (s *Server) auditAccess(c call, request link.Call) {
	if request.Exec != nil {
		c.addDetail(fmt.Sprintf("%.200s in %s", request.Exec.Command[0], request.Exec.Container))
	} else {
		c.addDetail(fmt.Sprint("port ", request.Forward.Port))
	}
	s.record(c)
}

// record adds a call that changes nothing to the record.
func (s *Server) record(c call) {
	entry := *engine.AuditEntry(c.Context())
	if err := s.Engine.Record(c.Context(), entry); err != nil {
		slog.Error("the record of changes lacks a call", "by", entry.By, "action", entry.Action, "namespace", entry.Namespace, "workload",
			entry.Name, "error", err)
	}
}

func (s *Server) listAudit(c call, _ api.None) (list api.Audit, _ error) {
	query := c.query()
	before, limit := query.number("before", math.MaxInt, 1, math.MaxInt), query.number("limit", 50, 1, 1000)
	if err := query.err(); err != nil {
		return list, err
	}
	last, err := read(s, func(cluster *state.State) (int, error) { return cluster.LastAudit, nil })
	if err != nil {
		return list, err
	}
	allows := func(parameter, value string) bool { return !query.Has(parameter) || query.Get(parameter) == value }
	list.Entries, err = state.ReadAudit(s.Store, min(last, before-1), limit, func(entry *api.AuditEntry) bool {
		return allows("namespace", entry.Namespace) && allows("name", entry.Name) && allows("by", entry.By)
	})
	return list, err
}
