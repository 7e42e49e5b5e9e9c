package plan

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// appendItems compares two lists of objects, item by item of the same name.
func appendItems(changes []api.Change, at api.Change, from, to, written part) []api.Change {
	list := at.Field
	if at.Item != "" {
		list = at.Item + "." + at.ItemField
	}
	item := func(i int, name string, whole bool) api.Change {
		if !plainName.MatchString(name) {
			name = fmt.Sprintf("%.80q", name)
		}
		return api.Change{Field: strict.Index(at.Field, i), Item: list + "[" + name + "]", WholeItem: whole, Filled: at.Filled}
	}
	before, after := itemNames(from, to)
	sources := matchNames(before, after)
	for i, name := range before {
		if !slices.Contains(sources, i) {
			changes = appendChanges(changes, item(i, name, true), from.parts[i], part{}, part{})
		}
	}
	for i, source := range sources {
		if source == added {
			changes = appendChanges(changes, item(i, after[i], true), part{}, to.parts[i], written.item(i))
		} else {
			changes = appendChanges(changes, item(i, after[i], false), from.parts[source], to.parts[i], written.item(i))
		}
	}
	if reordered(to, sources) {
		at.From, at.To, at.Order = encode(&before), encode(&after), true
		changes = append(changes, at)
	}
	return changes
}

var plainName = regexp.MustCompile(`^[\w./:@*-]{1,80}$`)

// added stands for the earlier index of an item that is new.
const added = -1

// matchNames gives each item's index in the earlier list. Items of one name are matched in order.
func matchNames(before, after []string) (sources []int) {
	unmatched := map[string][]int{}
	for i, name := range before {
		unmatched[name] = append(unmatched[name], i)
	}
	for _, name := range after {
		source := added
		if indexes := unmatched[name]; len(indexes) > 0 {
			source, unmatched[name] = indexes[0], indexes[1:]
		}
		sources = append(sources, source)
	}
	return sources
}

// reordered reports whether kept items have changed places, which always makes a revision, or whether a new one stands where
// that matters: containers of one role start in order, and the first TCP port is the one that readiness waits for.
func reordered(list part, sources []int) bool {
	last, addedRoles, firstTCP, addedFirstTCP := added, map[string]bool{}, true, false
	for i, source := range sources {
		item := list.parts[i]
		role, listensOnTCP := item.member("role"), item.member("name") != "" && item.member("protocol") == string(spec.TCP)
		switch {
		case source == added:
			addedRoles[role], addedFirstTCP = role != "", addedFirstTCP || listensOnTCP && firstTCP
		case source < last || addedRoles[role] || listensOnTCP && addedFirstTCP:
			return true
		default:
			last = source
		}
		firstTCP = firstTCP && !listensOnTCP
	}
	return false
}

// itemNames names the items of two lists. Where one list has a name twice, as with two ports of a workload, the port is part of it.
func itemNames(from, to part) (before, after []string) {
	repeated := map[string]bool{}
	for _, list := range []part{from, to} {
		seen := map[string]bool{}
		for _, item := range list.parts {
			name := itemName(item)
			repeated[name], seen[name] = repeated[name] || seen[name], true
		}
	}
	names := func(list part) (names []string) {
		for _, item := range list.parts {
			name := itemName(item)
			if detail := cmp.Or(item.member("protocol"), item.member("port")); repeated[name] && detail != "" {
				name += ":" + detail
			}
			names = append(names, name)
		}
		return names
	}
	return names(from), names(to)
}

// itemName is what tells a container, listen, mount, webhook, connect, caller or port from the others of its list.
func itemName(item part) string {
	for _, key := range []string{"name", "path", "url", "workload", "grant", "host", "cidr", "internet", "port"} {
		switch name, namespace := item.member(key), item.member("namespace"); {
		case name == "":
		case key == "internet":
			return key
		case namespace != "":
			return namespace + "/" + name
		default:
			return name
		}
	}
	return ""
}
