package api

// MaxPageItems is the largest limit of a list.
const MaxPageItems = 10_000

// Page is the part of a list's answer that says how it goes on.
type Page struct {
	// NextPage is set if the list was cut at its limit. Pass it as page to get the rest.
	NextPage string `json:"next_page,omitzero"`
}

// paged gives the parameters of a list, after any others.
func paged(others ...Parameter) []Parameter {
	return append(others,
		Parameter{"limit", "Give this many at most, up to 10,000. Default: all."},
		Parameter{"page", "Go on from an earlier answer's next_page."})
}
