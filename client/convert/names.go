package convert

import (
	"cmp"
	"strconv"
	"strings"
)

const maxLabelBytes = 63

// Label makes a valid name of any text.
func Label(text string) string {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	return cmp.Or(cut(strings.Join(words, "-"), maxLabelBytes), "unnamed")
}

func cut(name string, length int) string {
	return strings.TrimRight(name[:min(len(name), length)], "-")
}

// UnusedName numbers a name until it is no key of the map.
func UnusedName[V any](name string, taken map[string]V) string {
	for number, candidate := 2, name; ; number++ {
		if _, used := taken[candidate]; !used {
			return candidate
		}
		suffix := "-" + strconv.Itoa(number)
		candidate = cut(name, maxLabelBytes-len(suffix)) + suffix
	}
}
