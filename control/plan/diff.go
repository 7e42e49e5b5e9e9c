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

// clone gives a copy that shares nothing.
func clone[T any](value *T) *T {
	var copied T
	_ = json.Unmarshal(encode(value), &copied)
	return &copied
}

// diff lists the fields that differ between two encoded values. Either may be nil.
// It goes into objects and lists of objects; any other list is one field.
func diff(field string, from, to jsontext.Value) []api.Change {
	if bytes.Equal(from, to) {
		return nil
	}
	return appendChanges(nil, field, split(from), split(to))
}

func appendChanges(changes []api.Change, field string, from, to part) []api.Change {
	switch {
	case bytes.Equal(from.text, to.text):
	case from.absentOr(`{"`) && to.absentOr(`{"`):
		left := make(map[string]part, len(from.parts))
		for _, member := range from.parts {
			left[member.name] = member
		}
		for _, member := range to.parts {
			changes = appendChanges(changes, strict.Key(field, member.name), left[member.name], member)
			delete(left, member.name)
		}
		for _, member := range from.parts {
			changes = appendChanges(changes, strict.Key(field, member.name), left[member.name], part{})
		}
	case from.absentOr("[{") && to.absentOr("[{"):
		for i := range max(len(from.parts), len(to.parts)) {
			changes = appendChanges(changes, strict.Index(field, i), from.item(i), to.item(i))
		}
	default:
		changes = append(changes, api.Change{Field: field, From: from.text, To: to.text})
	}
	return changes
}

// part is an encoded value with its members or items, which keep their order so that a plan reads as the spec does.
type part struct {
	name  string
	text  jsontext.Value
	parts []part
}

func (p part) absentOr(start string) bool {
	return p.text == nil || bytes.HasPrefix(p.text, []byte(start))
}

func (p part) item(i int) part {
	if i < len(p.parts) {
		return p.parts[i]
	}
	return part{}
}

// split takes apart, in one pass, what encode has made.
func split(text jsontext.Value) part {
	if text == nil {
		return part{}
	}
	return nextPart(jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true)), text)
}

func nextPart(in *jsontext.Decoder, text jsontext.Value) (p part) {
	start := in.InputOffset()
	opening, _ := in.ReadToken()
	if kind := opening.Kind(); kind == '{' || kind == '[' {
		for next := in.PeekKind(); next != '}' && next != ']' && next != 0; next = in.PeekKind() {
			var name string
			if kind == '{' {
				token, _ := in.ReadToken()
				name = token.String()
			}
			p.parts = append(p.parts, nextPart(in, text))
			p.parts[len(p.parts)-1].name = name
		}
		_, _ = in.ReadToken()
	}
	p.text = bytes.TrimLeft(text[start:in.InputOffset()], ":,")
	return p
}

// SameButForSecrets reports whether two planned pods differ at most in the versions of their secrets and the sizes of their volumes.
func SameButForSecrets(a, b *spec.Pod) bool {
	unpinned := func(pod *spec.Pod) jsontext.Value {
		copied := clone(pod)
		UnpinSecrets(copied)
		for name := range copied.Volumes {
			copied.Volumes[name] = spec.Volume{}
		}
		return encode(copied)
	}
	return bytes.Equal(unpinned(a), unpinned(b))
}
