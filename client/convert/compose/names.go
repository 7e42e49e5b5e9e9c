package compose

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const maxLabelBytes = 63

// label makes a valid name of any text.
func label(text string) string {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	return cmp.Or(cut(strings.Join(words, "-"), maxLabelBytes), "unnamed")
}

func cut(name string, length int) string {
	return strings.TrimRight(name[:min(len(name), length)], "-")
}

// unusedName numbers a name until it is no key of the map.
func unusedName[V any](name string, taken map[string]V) string {
	for number, candidate := 2, name; ; number++ {
		if _, used := taken[candidate]; !used {
			return candidate
		}
		suffix := "-" + strconv.Itoa(number)
		candidate = cut(name, maxLabelBytes-len(suffix)) + suffix
	}
}

// put adds to a map that may be nil, under the name or else a numbered one, and gives the key.
func put[M ~map[string]V, V any](to *M, name string, value V) string {
	if *to == nil {
		*to = M{}
	}
	name = unusedName(name, *to)
	(*to)[name] = value
	return name
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// within reports whether a path with forward slashes is one of the folders, or lies under one.
func within(name string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/") })
}
