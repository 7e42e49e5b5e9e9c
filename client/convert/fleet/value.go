package fleet

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client/convert"
	"github.com/zero/zero/schemas/strict"
)

// value is a part of a resource. It remembers whether the conversion has looked at it, so that no field is dropped unseen.
type value struct {
	stack  *convert.Stack
	parent *value
	// name is that of a member, and index the place of an item.
	name  string
	index int
	// kind is JSON's: a mapping, a list, text, or 0 for what is absent or null. Numbers and booleans are text.
	kind     jsontext.Kind
	scalar   string
	children []*value
	seen     bool
	// settled means that nothing beneath it needs a look.
	settled bool
}

func parse(stack *convert.Stack, document jsontext.Value) (*value, error) {
	root := &value{stack: stack}
	return root, root.read(jsontext.NewDecoder(bytes.NewReader(document)))
}

func (v *value) read(in *jsontext.Decoder) error {
	token, err := in.ReadToken()
	if err != nil || token.Kind() == 'n' {
		return err
	}
	v.kind = token.Kind()
	if v.kind != '{' && v.kind != '[' {
		v.kind, v.scalar = '"', token.String()
		return nil
	}
	for in.PeekKind() != '}' && in.PeekKind() != ']' {
		child := &value{stack: v.stack, parent: v, index: len(v.children)}
		if v.kind == '{' {
			name, err := in.ReadToken()
			if err != nil {
				return err
			}
			child.name = name.String()
		}
		if err := child.read(in); err != nil {
			return err
		}
		v.children = append(v.children, child)
	}
	_, err = in.ReadToken()
	return err
}

// key is where the user finds the value, as in Fleet/arena.spec.replicas.
func (v *value) key() string {
	switch {
	case v.parent == nil:
		return v.name
	case v.parent.kind == '[':
		return strict.Index(v.parent.key(), v.index)
	}
	return strict.Key(v.parent.key(), v.name)
}

func (v *value) present() bool { return v.kind != 0 }

// empty reports whether the value says nothing.
func (v *value) empty() bool { return v.scalar == "" && len(v.children) == 0 }

// is reports whether the value is present and of a kind. One of another kind is refused.
func (v *value) is(kind jsontext.Kind, what string) bool {
	v.seen = true
	if v.present() && v.kind != kind {
		v.refuse("must be %s", what)
	}
	return v.kind == kind
}

// get follows a path of members. What is missing is an absent value.
func (v *value) get(path ...string) *value {
	for _, name := range path {
		next := &value{stack: v.stack, parent: v, name: name}
		if v.is('{', "a mapping") {
			if i := slices.IndexFunc(v.children, func(child *value) bool { return child.name == name }); i >= 0 {
				next = v.children[i]
			}
		}
		next.seen, v = true, next
	}
	return v
}

func (v *value) members() []*value { return v.parts('{', "a mapping") }
func (v *value) items() []*value   { return v.parts('[', "a list") }

func (v *value) parts(kind jsontext.Kind, what string) []*value {
	if !v.is(kind, what) {
		return nil
	}
	for _, child := range v.children {
		child.seen = true
	}
	return v.children
}

func (v *value) text() string {
	v.is('"', "text")
	return v.scalar
}

// required is text that must be there.
func (v *value) required() string {
	if v.text() == "" && len(v.children) == 0 {
		v.refuse("is missing")
	}
	return v.scalar
}

func (v *value) texts() (texts []string) {
	for _, item := range v.items() {
		texts = append(texts, item.text())
	}
	return texts
}

func (v *value) textMap() (texts map[string]string) {
	for _, member := range v.members() {
		texts = with(texts, member.name, member.text())
	}
	return texts
}

// number is a whole number that is not negative.
func (v *value) number(unset int) int {
	if !v.is('"', "a number") {
		return unset
	}
	number, err := strconv.Atoi(v.scalar)
	if err != nil || number < 0 {
		v.refuse("must be a whole number, 0 or more")
		return unset
	}
	return number
}

// numberOrPercent reads 5 or 25%.
func (v *value) numberOrPercent(unsetPercent int) (number int, isPercent bool) {
	if !v.present() {
		return unsetPercent, true
	}
	digits, isPercent := strings.CutSuffix(v.text(), "%")
	number, err := strconv.Atoi(digits)
	if err != nil || number < 0 || isPercent && number > 100 || number > 1<<30 {
		v.refuse("must be a whole number, or a share such as 25%%")
		return 0, false
	}
	return number, isPercent
}

func (v *value) isTrue() bool { return v.choice("false", "true") == "true" }

// choice gives one of some words, the first by default.
func (v *value) choice(words ...string) string {
	if text := v.text(); slices.Contains(words, text) {
		return text
	} else if text != "" {
		v.refuse("must be %s", strict.List(words, "or"))
	}
	return words[0]
}

func (v *value) note(format string, args ...any) {
	v.stack.Notes.Add(v.key(), fmt.Sprintf(format, args...))
}

func (v *value) refuse(format string, args ...any) {
	v.seen, v.settled = true, true
	v.stack.Refusals.Add(v.key(), fmt.Sprintf(format, args...))
}

// ignore passes over members that say nothing about how the servers run.
func (v *value) ignore(names ...string) {
	for _, name := range names {
		v.get(name).settled = true
	}
}

// noEffect notes a value that is left out.
func (v *value) noEffect(why string) {
	v.settled = true
	if !v.empty() {
		v.note("has no effect here: %s", why)
	}
}

// refuseUnseen refuses all that the conversion has not looked at.
func (v *value) refuseUnseen(reasons map[string]string) {
	switch reason, known := reasons[v.name]; {
	case v.settled || v.empty():
	case v.seen:
		for _, child := range v.children {
			child.refuseUnseen(reasons)
		}
	case known && v.scalar == "false":
	case known:
		v.refuse("%s", reason)
	default:
		v.refuse("has no counterpart in Zero; remove it if the server can do without")
	}
}

// with adds to a map that may be nil.
func with[M ~map[string]V, V any](to M, key string, value V) M {
	if to == nil {
		to = M{}
	}
	to[key] = value
	return to
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
