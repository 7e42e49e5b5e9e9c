package server

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

// checkRequest refuses what a route would not honour: neither a mistyped ?version nor an If-Match may be ignored by a delete.
func checkRequest(endpoint api.Endpoint, r *http.Request) error {
	conditions := []string{"If-Unmodified-Since"}
	if endpoint.Name != api.UpdateUnit.Name {
		conditions = append(conditions, api.IfMatchHeader)
	}
	if r.Method != http.MethodGet { // on a read, these only offer to save a transfer
		conditions = append(conditions, "If-None-Match", "If-Modified-Since", "If-Range", "Content-Range")
		if endpoint.Name != api.Allocate.Name {
			conditions = append(conditions, api.IdempotencyHeader)
		}
	}
	for _, header := range conditions {
		if _, has := r.Header[header]; has {
			return api.Errorf(api.Invalid, "this route does not honour %s, so it did nothing; send the request without that header", header)
		}
	}
	if len(r.Header[api.IdempotencyHeader]) > 1 {
		return api.Errorf(api.Invalid, "%s is given more than once; give it once", api.IdempotencyHeader)
	}
	return checkQuery(endpoint, r)
}

func checkQuery(endpoint api.Endpoint, r *http.Request) error {
	if r.URL.RawQuery == "" {
		return nil
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return api.Errorf(api.Invalid, "the query cannot be read; percent-encode its values")
	}
	var known []string
	for _, parameter := range endpoint.Query {
		known = append(known, parameter.Name)
	}
	for name, values := range query {
		if !slices.Contains(known, name) {
			return api.InvalidField(strict.Key("", name), "unknown_field",
				"this route has no such query parameter"+strict.Suggest(name, known), known...)
		}
		if len(values) > 1 && name != "command" && name != "label" {
			return api.InvalidField(name, "unique", "is given more than once; give it once")
		}
	}
	return nil
}

// query reads parameters, and gathers their faults.
type query struct {
	url.Values
	faults []strict.Fault
}

func (c call) query() *query { return &query{Values: c.URL.Query()} }

func (q *query) number(name string, absent, least, most int) int {
	if !q.Has(name) {
		return absent
	}
	number, err := strconv.Atoi(q.Get(name))
	if err != nil || number < least || number > most {
		allowed := fmt.Sprintf("from %d to %d", least, most)
		q.faults = append(q.faults,
			strict.Fault{Field: name, Rule: "range", Message: "must be a whole number " + allowed, Allowed: []string{allowed}})
	}
	return number
}

func (q *query) flag(name string) bool {
	set, err := strconv.ParseBool(q.Get(name))
	if err != nil && q.Has(name) {
		q.faults = append(q.faults,
			strict.Fault{Field: name, Rule: "enum", Message: "must be true or false", Allowed: []string{"true", "false"}})
	}
	return set
}

// name reads a name that may be left out. An empty one, as an unset variable gives, must not pass for the default.
func (q *query) name(parameter string) string {
	if q.Has(parameter) && q.Get(parameter) == "" {
		q.faults = append(q.faults, strict.Fault{Field: parameter, Rule: "required", Message: "is empty; give a name, or leave it out"})
	}
	return q.Get(parameter)
}

func (c call) labelFilter() (api.LabelFilter, error) {
	filter := api.LabelFilter(c.URL.Query()["label"])
	return filter, filter.Check()
}

// refuse makes a fault of each of the parameters that is given, since they have no effect in some case.
func (q *query) refuse(when string, parameters ...string) {
	for _, parameter := range parameters {
		if q.Has(parameter) {
			q.faults = append(q.faults,
				strict.Fault{Field: parameter, Rule: "exclusive", Message: "has no effect " + when + "; leave it out"})
		}
	}
}

func (q *query) err() error {
	if len(q.faults) > 0 {
		return api.InvalidDocument(q.faults)
	}
	return nil
}
