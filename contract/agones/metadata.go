package agones

import (
	"context"
	"strings"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// metadataPrefix starts the name of each label and annotation that a server sets.
const metadataPrefix = "agones.dev/sdk-"

const nameRule = "has at most 63 letters, digits, hyphens, underscores and dots, and starts and ends with a letter or a digit"

// isName is Kubernetes' rule for a label's value, and for its key after any prefix. It has the characters of a counter's name.
func isName(text string) bool {
	return spec.CheckCounterName(text) == nil && strings.Trim(text, "-_.") == text
}

func (b *bridge) setLabel(ctx context.Context, kv keyValue) (empty, error) {
	if !isName(kv.Key) {
		return empty{}, refuse(invalidArgument, "invalid label key %.80q: a key %s", kv.Key, nameRule)
	}
	if kv.Value != "" && !isName(kv.Value) {
		return empty{}, refuse(invalidArgument, "invalid label value %.80q: a value %s", kv.Value, nameRule)
	}
	_, err := b.unit.SetLabel(ctx, metadataPrefix+kv.Key, kv.Value)
	return empty{}, err
}

func (b *bridge) setAnnotation(ctx context.Context, kv keyValue) (empty, error) {
	if !isName(kv.Key) {
		return empty{}, refuse(invalidArgument, "invalid annotation key %.80q: a key %s", kv.Key, nameRule)
	}
	_, err := b.unit.Publish(ctx, unit.LabelsChange{Annotations: map[string]*string{metadataPrefix + kv.Key: &kv.Value}})
	return empty{}, err
}
