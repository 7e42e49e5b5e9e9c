package plan

import (
	"bytes"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// encode gives equal values equal bytes. What it is given has come from JSON, so it cannot fail.
func encode[T any](value *T) jsontext.Value {
	data, _ := json.Marshal(value, json.Deterministic(true))
	return data
}

// diff lists the fields that differ between two encoded values. Either may be nil.
// It goes into objects and lists of objects; any other list is one field.
func diff(field string, from, to jsontext.Value) (changes []api.Change) {
	if bytes.Equal(from, to) {
		return nil
	}
	switch {
	case bothAre(from, to, "{\""):
		oldNames, before := members(from)
		names, after := members(to)
		for _, name := range oldNames {
			if after[name] == nil {
				names = append(names, name)
			}
		}
		for _, name := range names {
			changes = append(changes, diff(strict.Key(field, name), before[name], after[name])...)
		}
	case bothAre(from, to, "[{"):
		before, after := items(from), items(to)
		for i := range max(len(before), len(after)) {
			changes = append(changes, diff(strict.Index(field, i), item(before, i), item(after, i))...)
		}
	default:
		changes = []api.Change{{Field: field, From: from, To: to}}
	}
	return changes
}

// SameButForSecrets reports whether two planned pods differ at most in the versions of their secrets and the sizes of their volumes.
func SameButForSecrets(a, b *spec.Pod) bool {
	unpinned := func(pod *spec.Pod) jsontext.Value {
		var copied spec.Pod
		_ = json.Unmarshal(encode(pod), &copied)
		UnpinSecrets(&copied)
		for name := range copied.Volumes {
			copied.Volumes[name] = spec.Volume{}
		}
		return encode(&copied)
	}
	return bytes.Equal(unpinned(a), unpinned(b))
}

// bothAre reports whether each value that is present starts so.
func bothAre(from, to jsontext.Value, start string) bool {
	return (from == nil || bytes.HasPrefix(from, []byte(start))) && (to == nil || bytes.HasPrefix(to, []byte(start)))
}

func item(items []jsontext.Value, i int) jsontext.Value {
	if i < len(items) {
		return items[i]
	}
	return nil
}

func items(list jsontext.Value) (values []jsontext.Value) {
	if list != nil {
		_ = json.Unmarshal(list, &values)
	}
	return values
}

// members splits an object, and keeps its order so that a plan reads as the spec does.
func members(object jsontext.Value) (names []string, values map[string]jsontext.Value) {
	if object == nil {
		return nil, nil
	}
	values = map[string]jsontext.Value{}
	in := jsontext.NewDecoder(bytes.NewBuffer(object))
	for _, err := in.ReadToken(); err == nil && in.PeekKind() == '"'; {
		token, _ := in.ReadToken()
		name := token.String()
		var value jsontext.Value
		value, err = in.ReadValue()
		names, values[name] = append(names, name), value.Clone()
	}
	return names, values
}
