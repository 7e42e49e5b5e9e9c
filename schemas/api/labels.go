package api

import (
	"strings"

	"github.com/zero/zero/schemas/spec"
)

var labelFilter = Parameter{"label",
	"List only those with this label: NAME=VALUE, or NAME for any value. Repeat it for more, which must all match."}

// LabelFilter holds a list's label parameters.
type LabelFilter []string

// Check says why a term can match no label.
func (f LabelFilter) Check() error {
	if len(f) > MaxLabels {
		return InvalidField("label", "length", "is given too often; a list takes 64 at most")
	}
	for _, term := range f {
		name, value, _ := strings.Cut(term, "=")
		if err := spec.CheckLabel(name, value); err != nil {
			return InvalidField("label", "label", err.Error())
		}
	}
	return nil
}

// Matches reports whether some labels satisfy every term.
func (f LabelFilter) Matches(labels map[string]string) bool {
	for _, term := range f {
		name, wanted, hasValue := strings.Cut(term, "=")
		if value, has := labels[name]; !has || hasValue && value != wanted {
			return false
		}
	}
	return true
}
