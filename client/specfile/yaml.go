package specfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v4"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

var (
	jsonNumber = regexp.MustCompile(`\A-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?\z`)
	yamlTags   = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!map", "!!seq", "!!merge"}
	// documentMark finds a byte-order mark beside the line between two documents, where joining files leaves one.
	documentMark = regexp.MustCompile(`(?m)^(?:(---(?:[ \t].*|\r)?\n)\x{FEFF}|\x{FEFF}(---))`)
)

// yamlError is a fault that ends the reading of a file.
type yamlError struct {
	position
	rule, message string
}

func (e *yamlError) Error() string {
	return fmt.Sprintf(placeFormat+": %s", e.line, e.column, e.message)
}

func errorAt(node *yaml.Node, rule, format string, args ...any) error {
	return &yamlError{position{node.Line, node.Column}, rule, fmt.Sprintf(format, args...)}
}

// convertYAML gives the JSON of each document of a file, up to the fault that keeps it from going on, if there is one.
func convertYAML(path string, text []byte, as reflect.Type) (sources []Source, _ *strict.Fault) {
	text = documentMark.ReplaceAll(text, []byte("$1$2"))
	var c converter
	var err error
	for in := yaml.NewDecoder(bytes.NewReader(text)); err == nil; {
		var document yaml.Node
		err = in.Decode(&document)
		if err != nil || document.Content[0].ShortTag() == "!!null" && document.Content[0].Value == "" {
			continue
		}
		c.out, c.positions = nil, []position{{document.Content[0].Line, document.Content[0].Column}}
		err = c.value(document.Content[0], as, 0)
		if err == nil {
			sources, c.written = append(sources, Source{Path: path, json: c.out, positions: c.positions}), c.written+len(c.out)
		}
	}
	for i := range sources {
		sources[i].several = len(sources) > 1
	}
	if !errors.Is(err, io.EOF) {
		return sources, faultOf(err, text)
	}
	if len(sources) == 0 {
		return nil, &strict.Fault{Rule: "syntax", Message: "the file is empty; it must hold a spec"}
	}
	return sources, nil
}

func faultOf(err error, text []byte) *strict.Fault {
	if own, ok := errors.AsType[*yamlError](err); ok {
		return &strict.Fault{Rule: own.rule, Message: own.Error()}
	}
	broken, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return &strict.Fault{Rule: "syntax", Message: "this is not valid YAML"}
	}
	at, message := position{broken.Mark.Line, broken.Mark.Column}, "this is not valid YAML: "+broken.Message
	switch start := broken.ContextMark; {
	case strings.Contains(broken.Message, "unknown anchor"): // the library's message quotes what may be a password
		message = "no anchor has this name; put a value that starts with * in quotes"
	case at.line == 0:
		before := text[:min(broken.Mark.Index, len(text))]
		at = position{bytes.Count(before, []byte("\n")) + 1, utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]) + 1}
	case start.Line > 0 && start.Line != at.line:
		message += fmt.Sprintf(", %s that starts on line %d", broken.ContextMsg, start.Line)
	}
	return faultOf(&yamlError{at, "syntax", message}, text)
}

// converter writes JSON with each member and item on a line of its own, so that a line stands for a place in the YAML.
// It leaves duplicate keys in, and all else that JSON can hold, for the decoding of specs to refuse.
type converter struct {
	out       []byte
	positions []position
	// steps and written count over all of a file's documents, since aliases can make much of little.
	steps, written int
}

// follow takes a step to a node, or to the one that it is an alias of.
func (c *converter) follow(node *yaml.Node, depth int) (*yaml.Node, error) {
	c.steps++
	switch {
	case depth >= strict.MaxDepth:
		return nil, errorAt(node, "nesting", "mappings and lists nest more than %d deep, or an alias is inside its own anchor",
			strict.MaxDepth)
	case c.steps > 2*strict.MaxValues || c.written+len(c.out) > strict.MaxBytes:
		return nil, errorAt(node, strict.RuleSize, "with its aliases written out, the file has more than %d values or %d MiB",
			strict.MaxValues, strict.MaxBytes>>20)
	case node.Kind == yaml.AliasNode:
		node = node.Alias
	}
	if node.Style&yaml.TaggedStyle != 0 && !slices.Contains(yamlTags, node.ShortTag()) {
		return nil, errorAt(node, "tag", "a spec has no tags; put a value that starts with ! in quotes")
	}
	return node, nil
}

// startLine starts the line of a member or an item.
func (c *converter) startLine(index int, node *yaml.Node) {
	if index > 0 {
		c.out = append(c.out, ',')
	}
	c.out, c.positions = append(c.out, '\n'), append(c.positions, position{node.Line, node.Column})
}

func (c *converter) text(text string) {
	c.out, _ = jsontext.AppendQuote(c.out, text) // the library gives only UTF-8
}

// value writes a node that a spec holds as a type, which is nil where a spec has no such field.
func (c *converter) value(node *yaml.Node, as reflect.Type, depth int) error {
	node, err := c.follow(node, depth)
	if err != nil {
		return err
	}
	for as != nil && as.Kind() == reflect.Pointer {
		as = as.Elem()
	}
	switch node.Kind {
	case yaml.MappingNode:
		return c.mapping(node, as, depth)
	case yaml.SequenceNode:
		c.out = append(c.out, '[')
		for i, item := range node.Content {
			c.startLine(i, item)
			if err := c.value(item, partOf(as, ""), depth+1); err != nil {
				return err
			}
		}
		c.out = append(c.out, ']')
		return nil
	}
	return c.scalar(node, as)
}

// scalar keeps a value as it was typed wherever a spec takes text, so that no, 0755 and 1.10 stay what they are.
func (c *converter) scalar(node *yaml.Node, as reflect.Type) error {
	switch tag := node.ShortTag(); {
	case tag == "!!null":
		c.out = append(c.out, "null"...)
	case as == nil || as.Kind() == reflect.String || as == reflect.TypeFor[spec.EnvValue]():
		c.text(node.Value)
	case tag == "!!bool" && (strings.EqualFold(node.Value, "true") || strings.EqualFold(node.Value, "false")):
		c.out = append(c.out, strings.ToLower(node.Value)...)
	case tag != "!!int" && tag != "!!float":
		c.text(node.Value)
	case jsonNumber.MatchString(node.Value):
		c.out = append(c.out, node.Value...)
	default:
		return errorAt(node, "type", "write a number in plain decimal digits, as in 10 or 0.5, since YAML's readers differ on other forms")
	}
	return nil
}

func (c *converter) mapping(node *yaml.Node, as reflect.Type, depth int) error {
	members, err := c.members(node, depth)
	if err != nil {
		return err
	}
	c.out = append(c.out, '{')
	for i, m := range members {
		c.startLine(i, m.key)
		c.text(m.key.Value)
		c.out = append(c.out, ':')
		if err := c.value(m.value, partOf(as, m.key.Value), depth+1); err != nil {
			return err
		}
	}
	c.out = append(c.out, '}')
	return nil
}

type member struct{ key, value *yaml.Node }

// members lists a mapping's own, and then those of the mappings that its << merges in, for the keys that it lacks.
func (c *converter) members(node *yaml.Node, depth int) (members []member, _ error) {
	var merged *yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		switch key, err := c.follow(pair[0], depth); {
		case err != nil:
			return nil, err
		case key.Kind != yaml.ScalarNode:
			return nil, errorAt(key, "type", "a key must be text; Zero has no templates, so put a value that starts with { in quotes")
		case key.ShortTag() != "!!merge":
			members = append(members, member{key, pair[1]})
		case merged != nil:
			return nil, errorAt(key, "duplicate_key", "<< appears more than once; give one a list, as in <<: [*first, *second]")
		default:
			merged = pair[1]
		}
	}
	if merged == nil {
		return members, nil
	}
	if merged.Kind == yaml.SequenceNode {
		return c.merge(members, merged.Content, depth+1)
	}
	return c.merge(members, []*yaml.Node{merged}, depth+1)
}

func (c *converter) merge(members []member, others []*yaml.Node, depth int) ([]member, error) {
	taken := map[string]bool{}
	for _, other := range others {
		mapping, err := c.follow(other, depth)
		if err != nil {
			return nil, err
		}
		if mapping.Kind != yaml.MappingNode {
			return nil, errorAt(other, "type", "<< merges a mapping, or a list of them")
		}
		added, err := c.members(mapping, depth)
		if err != nil {
			return nil, err
		}
		for _, m := range members {
			taken[m.key.Value] = true
		}
		c.steps += len(members)
		members = append(members, slices.DeleteFunc(added, func(m member) bool { return taken[m.key.Value] })...)
	}
	return members, nil
}

// partOf is the type of a member or item of a type, or nil if it has no such part.
func partOf(t reflect.Type, key string) reflect.Type {
	if t == reflect.TypeFor[spec.EnvValue]() {
		t = reflect.TypeFor[spec.EnvSource]()
	}
	switch {
	case t == nil:
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Map:
		return t.Elem()
	case t.Kind() == reflect.Struct:
		for field := range t.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name == key {
				return field.Type
			}
		}
	}
	return nil
}
