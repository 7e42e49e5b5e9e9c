package spec

import (
	"errors"
	"fmt"
	"strings"

	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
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

// CheckPublishedLabels says why a pod cannot publish these labels and annotations.
func CheckPublishedLabels(p unit.Published) *strict.Fault {
	if len(p.Labels) > unit.MaxPublishedLabels {
		return &strict.Fault{Field: "labels", Rule: "range",
			Message: fmt.Sprintf("a pod publishes %d at most; remove some by setting them to null", unit.MaxPublishedLabels)}
	}
	if len(p.Annotations) > unit.MaxAnnotations || unit.TextBytes(p.Annotations) > unit.MaxAnnotationBytes {
		return &strict.Fault{Field: "annotations", Rule: "range", Message: fmt.Sprintf(
			"a pod publishes %d at most, of %d KiB in all; remove some by setting them to null",
			unit.MaxAnnotations, unit.MaxAnnotationBytes>>10)}
	}
	for name, value := range p.Labels {
		if err := CheckLabel(name, value); err != nil {
			return &strict.Fault{Field: "labels", Rule: "label", Message: err.Error()}
		}
	}
	for name := range p.Annotations {
		if CheckLabel(name, "") != nil {
			return &strict.Fault{Field: "annotations", Rule: "label", Message: "an annotation's name has 1 to 255 bytes and no ="}
		}
	}
	return nil
}
