package spec

import (
	"errors"
	"strings"
)

// CheckLabel says why a node or a unit cannot have a label.
func CheckLabel(name, value string) error {
	if name == "" || strings.Contains(name, "=") || max(len(name), len(value)) > maxPartBytes {
		return errors.New("a label's name has 1 to 255 bytes and no =, and its value at most 255")
	}
	return nil
}

// FormatLabels writes labels as NAME=VALUE, in the order of their names.
func FormatLabels(labels map[string]string, separator string) string {
	pairs := sortedKeys(labels)
	for i, name := range pairs {
		pairs[i] += "=" + labels[name]
	}
	return strings.Join(pairs, separator)
}
