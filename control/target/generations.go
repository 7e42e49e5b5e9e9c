package target

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

// restic takes what a repository's index names to be there and sound, so no backup may be added to a damaged one.
// A fresh repository follows it: NAME.2 after NAME, then NAME.3.

// Generation names the nth repository of those that begin with first.
func Generation(first string, n int) string {
	if n == 1 {
		return first
	}
	return first + "." + strconv.Itoa(n)
}

// GenerationOf is the inverse of Generation.
func GenerationOf(repository string) (first string, n int) {
	suffix := path.Ext(repository)
	if n, err := strconv.Atoi(strings.TrimPrefix(suffix, ".")); err == nil {
		return strings.TrimSuffix(repository, suffix), n
	}
	return repository, 1
}

// Repositories chooses those to which a backup adds.
type Repositories struct {
	newest  map[string]int
	damaged []string
}

// Repositories goes on with the newest that the records name, but for some that are damaged.
func (c Catalog) Repositories(damaged []string) Repositories {
	r := Repositories{map[string]int{}, damaged}
	for _, record := range c.Records {
		for repository := range record.Snapshots() {
			first, n := GenerationOf(repository)
			r.newest[first] = max(r.newest[first], n)
		}
	}
	return r
}

// Current gives the one to use of those that begin with first.
func (r Repositories) Current(first string) string {
	n := max(1, r.newest[first])
	for slices.Contains(r.damaged, Generation(first, n)) {
		n++
	}
	return Generation(first, n)
}
