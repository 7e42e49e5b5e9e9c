package server

import (
	"encoding/base64"
	"iter"
	"math"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/throttle"
	"github.com/zero/zero/schemas/api"
)

// page shows as much of a list as the call asks for. from visits the list in order, starting at the first key that is not less than one.
func page[Row, Shown any](c call, from func(start string) iter.Seq2[string, Row], show func(Row) Shown) (list []Shown,
	next api.Page, _ error) {
	query := c.query()
	limit := query.number("limit", math.MaxInt, 1, api.MaxPageItems)
	start, err := base64.RawURLEncoding.DecodeString(query.Get("page"))
	if err != nil {
		return nil, next, api.InvalidField("page", "type", "must be the next_page of an earlier answer")
	}
	if err := query.err(); err != nil {
		return nil, next, err
	}
	if err := c.turn.Take(c.Context(), throttle.Compute); err != nil {
		return nil, next, err
	}
	for key, row := range from(string(start)) {
		if len(list) == limit {
			return list, api.Page{NextPage: base64.RawURLEncoding.EncodeToString([]byte(key))}, nil
		}
		list = append(list, show(row))
	}
	return list, next, nil
}

// pageOfTable is page for the rows whose keys have a prefix. It costs as much as the page, however long the list is.
func pageOfTable[Row comparable, Shown any](c call, view state.View, table db.Rows[Row], prefix string, show func(Row) Shown) ([]Shown,
	api.Page, error) {
	return page(c, func(start string) iter.Seq2[string, Row] { return table.From(view, prefix, start) }, show)
}

// pageOfVisible is pageOfTable for the rows that the caller may see. No other's key becomes the start of a page.
func pageOfVisible[Row comparable, Shown any](c call, view state.View, table db.Rows[Row], prefix string, visible func(Row) bool,
	show func(Row) Shown) ([]Shown, api.Page, error) {
	return page(c, func(start string) iter.Seq2[string, Row] {
		return func(yield func(string, Row) bool) {
			for key, row := range table.From(view, prefix, start) {
				if visible(row) && !yield(key, row) {
					return
				}
			}
		}
	}, show)
}

// pageOfNamespace is pageOfTable for what the path's namespace has.
func pageOfNamespace[Row comparable, Shown any](c call, view state.View, table db.Rows[Row], show func(Row) Shown) ([]Shown,
	api.Page, error) {
	n, err := view.Namespace(c.PathValue("namespace"))
	if err != nil {
		return nil, api.Page{}, err
	}
	return pageOfTable(c, view, table, state.Key(n.Name, ""), show)
}

// pageOfSlice is page for a list that is at hand, and sorted by its keys.
func pageOfSlice[Item any](c call, items []Item, key func(Item) string) ([]Item, api.Page, error) {
	return page(c, func(start string) iter.Seq2[string, Item] {
		return func(yield func(string, Item) bool) {
			for _, item := range items {
				if key(item) >= start && !yield(key(item), item) {
					return
				}
			}
		}
	}, func(item Item) Item { return item })
}
