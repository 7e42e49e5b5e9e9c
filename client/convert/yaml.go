package convert

import (
	"bytes"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v4"

	"github.com/zero/zero/schemas/spec"
)

// encodeYAML writes a spec in the order of its fields, with no defaults.
func encodeYAML(workload spec.Spec) ([]byte, error) {
	text, err := json.Marshal(workload, json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	root, err := readNode(jsontext.NewDecoder(bytes.NewReader(text)))
	if err != nil {
		return nil, err
	}
	shorten(root)
	return yaml.Dump(root, yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1), yaml.WithUnicode(true))
}

// readNode leaves out the members that are false, which is every such field's default.
func readNode(in *jsontext.Decoder) (*yaml.Node, error) {
	token, err := in.ReadToken()
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.SequenceNode}
	switch token.Kind() {
	case '"':
		return stringNode(token.String()), nil
	case '{':
		node.Kind = yaml.MappingNode
	case '[':
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: token.String()}, nil
	}
	for in.PeekKind() != '}' && in.PeekKind() != ']' {
		isFalse := in.PeekKind() == 'f'
		child, err := readNode(in)
		if err != nil {
			return nil, err
		}
		node.Content = append(node.Content, child)
		if isFalse {
			node.Content = node.Content[:len(node.Content)-2]
		}
	}
	_, err = in.ReadToken()
	return node, err
}

// stringNode quotes what any version of YAML might read as something else.
func stringNode(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	special := []string{"y", "n", "yes", "no", "on", "off", "<<", "="}
	unprintable := func(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsPrint(r) }
	switch {
	case strings.Trim(text, "0123456789:._+-") == "", slices.Contains(special, strings.ToLower(text)),
		strings.ContainsFunc(text, unprintable), unicode.IsSpace(rune(text[0])), strings.HasSuffix(text, "\n\n"):
		node.Style = yaml.DoubleQuotedStyle
	case strings.Contains(text, "\n"):
		node.Style = yaml.LiteralStyle
	}
	return node
}

// shorten puts each small collection on one line, but for variables and the spec's outer levels. It gives a node's length in that form.
func shorten(node *yaml.Node) int {
	const maxLength = 90
	length := len(node.Value) + len(", ")
	if node.Style == yaml.LiteralStyle {
		return maxLength + 1
	}
	for i, child := range node.Content {
		childLength := shorten(child)
		ownLines := []string{"pod", "containers", "env", "mounts", "listens", "connects", "files", "volumes", "scratch", "settings"}
		if node.Kind == yaml.MappingNode && i%2 == 1 && child.Kind != yaml.ScalarNode &&
			slices.Contains(ownLines, node.Content[i-1].Value) {
			child.Style, childLength = 0, maxLength
		}
		length += childLength
	}
	if node.Kind != yaml.ScalarNode && length <= maxLength {
		node.Style = yaml.FlowStyle
	}
	return length
}
