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

func invalidField(field, rule, message string, allowed ...string) error {
	return api.InvalidDocument([]strict.Fault{{Field: field, Rule: rule, Message: message, Allowed: allowed}})
}

// checkQuery refuses what a route would not read: a mistyped ?version must not delete every version.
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
	for name := range query {
		if !slices.Contains(known, name) {
			return invalidField(strict.Key("", name), "unknown_field",
				"this route has no such query parameter"+strict.Suggest(name, known), known...)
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

func (q *query) err() error {
	if len(q.faults) > 0 {
		return api.InvalidDocument(q.faults)
	}
	return nil
}
