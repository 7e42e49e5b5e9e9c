package compose

import (
	"maps"
	"slices"
	"strings"

	"github.com/zero/zero/client/convert"
)

// put adds to a map that may be nil, under the name or else a numbered one, and gives the key.
func put[M ~map[string]V, V any](to *M, name string, value V) string {
	if *to == nil {
		*to = M{}
	}
	name = convert.UnusedName(name, *to)
	(*to)[name] = value
	return name
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// within reports whether a path with forward slashes is one of the folders, or lies under one.
func within(name string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/") })
}
