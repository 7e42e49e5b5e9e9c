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

// PodChanges lists the fields that differ between two revisions' contents.
func PodChanges(from, to *spec.Pod) []api.Change { return diff("pod", encode(from), encode(to)) }

// diff lists the fields that differ between two encoded values. Either may be nil.
// It goes into objects and lists of objects; any other list is one field.
func diff(field string, from, to jsontext.Value) []api.Change {
	return diffWritten(field, from, to, to)
}

// diffWritten is diff for a value that planning has filled in, of which written is what its author gave.
func diffWritten(field string, from, to, written jsontext.Value) []api.Change {
	if bytes.Equal(from, to) {
		return nil
	}
	return appendChanges(nil, api.Change{Field: field}, split(from), split(to), split(written))
}

// appendChanges compares the values at the place that a change without values names.
func appendChanges(changes []api.Change, at api.Change, from, to, written part) []api.Change {
	switch {
	case bytes.Equal(from.text, to.text):
		return changes
	case from.absentOr(`{"`) && to.absentOr(`{"`):
		return appendMembers(changes, at, from, to, written)
	case from.absentOr("[{") && to.absentOr("[{"):
		return appendItems(changes, at, from, to, written)
	}
	// Some booleans are encoded even where nobody wrote them.
	unwritten := written.text == nil || from.text == nil && string(written.text) == "false"
	at.From, at.To, at.Filled = from.text, to.text, to.text != nil && (at.Filled || unwritten)
	return append(changes, at)
}

func appendMembers(changes []api.Change, at api.Change, from, to, written part) []api.Change {
	if from.text == nil && string(written.text) == "{}" { // its defaults are all that shows that it was asked for
		written = to
	}
	member := func(name string) api.Change {
		inner := at
		inner.Field = strict.Key(at.Field, name)
		if at.Item != "" {
			inner.ItemField = strict.Key(at.ItemField, name)
		}
		inner.Filled = at.Filled || inner.ItemField == "resolved"
		return inner
	}
	left, given := from.members(), written.members()
	for _, next := range to.parts {
		changes = appendChanges(changes, member(next.name), left[next.name], next, given[next.name])
		delete(left, next.name)
	}
	for _, gone := range from.parts {
		changes = appendChanges(changes, member(gone.name), left[gone.name], part{}, part{})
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

func (p part) members() map[string]part {
	byName := make(map[string]part, len(p.parts))
	for _, member := range p.parts {
		byName[member.name] = member
	}
	return byName
}

// member gives a member's string or number as text, or "" where there is none.
func (p part) member(name string) (text string) {
	for _, member := range p.parts {
		if member.name == name && json.Unmarshal(member.text, &text) != nil {
			return string(member.text)
		}
	}
	return text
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
		for name, volume := range copied.Volumes {
			copied.Volumes[name] = spec.Volume{Shared: volume.Shared}
		}
		return encode(copied)
	}
	return bytes.Equal(unpinned(a), unpinned(b))
}
