package strict

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	ruleDuplicate = "duplicate_key"
	ruleTrailing  = "trailing_data"
	ruleSyntax    = "syntax"
)

var (
	errTooDeep       = errors.New("too deep")
	errTooManyValues = errors.New("too many values")
)

// parser builds the tree that a schema validates. Unlike Unmarshal, it goes on past a duplicate key.
type parser struct {
	in                 *jsontext.Decoder
	path               []step
	values, duplicates int
	faults             []Fault
}

// step is a key, or an index where that is not negative.
type step struct {
	key   string
	index int
}

func newDecoder(text []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true))
}

// parse reports false when the text holds no whole value.
func parse(text []byte) (tree any, faults []Fault, ok bool) {
	p := parser{in: newDecoder(text)}
	tree, err := p.value()
	end := skip(text, p.in.InputOffset(), whitespace)
	switch {
	case (err != nil || end < len(text)) && looksLikeYAML(text):
		return nil, []Fault{{Rule: ruleSyntax,
			Message: "this is YAML, not JSON; zero reads it from a file that ends in .yaml, and the API takes JSON only"}}, false
	case err != nil:
		return nil, append([]Fault{p.fatal(text, err)}, p.faults...), false
	case end < len(text):
		p.faults = append(p.faults,
			Fault{Rule: ruleTrailing, Message: at(text, end) + ": more follows the end of the document; a file holds one JSON object"})
	}
	return tree, p.faults, true
}

func (p *parser) value() (any, error) {
	token, err := p.in.ReadToken()
	if err != nil {
		return nil, err
	}
	p.values++
	if p.values > MaxValues {
		return nil, errTooManyValues
	}
	if p.in.StackDepth() > MaxDepth {
		return nil, errTooDeep
	}
	switch token.Kind() {
	case '{':
		return p.object()
	case '[':
		return p.array()
	case '"':
		return token.String(), nil
	case '0':
		// A number beyond float64 becomes the largest one, which every range refuses.
		number, _ := strconv.ParseFloat(token.String(), 64)
		return max(-math.MaxFloat64, min(number, math.MaxFloat64)), nil
	case 't', 'f':
		return token.Bool(), nil
	}
	return nil, nil
}

func (p *parser) object() (any, error) {
	object := map[string]any{}
	for {
		token, err := p.in.ReadToken()
		if err != nil || token.Kind() == '}' {
			return object, err
		}
		key := token.String()
		p.path = append(p.path, step{key, -1})
		if _, seen := object[key]; seen {
			p.duplicate()
		}
		object[key], err = p.value()
		if err != nil {
			return nil, err
		}
		p.path = p.path[:len(p.path)-1]
	}
}

func (p *parser) array() (any, error) {
	array := []any{}
	for p.in.PeekKind() != ']' {
		p.path = append(p.path, step{index: len(array)})
		item, err := p.value()
		if err != nil {
			return nil, err
		}
		array = append(array, item)
		p.path = p.path[:len(p.path)-1]
	}
	_, err := p.in.ReadToken()
	return array, err
}

// duplicate reports the present key, once however often it repeats.
func (p *parser) duplicate() {
	p.duplicates++
	if p.duplicates > 10*MaxFaults {
		return
	}
	field := ""
	for _, step := range p.path {
		if step.index < 0 {
			field = Key(field, step.key)
		} else {
			field = Index(field, step.index)
		}
	}
	if !slices.ContainsFunc(p.faults, func(f Fault) bool { return f.Field == field }) {
		p.faults = append(p.faults, Fault{Field: field, Rule: ruleDuplicate, Message: "the key appears more than once; keep one"})
	}
}

func (p *parser) fatal(text []byte, err error) Fault {
	offset := int(p.in.InputOffset())
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset = int(syntax.ByteOffset)
	}
	switch {
	case errors.Is(err, errTooDeep):
		return Fault{Rule: "nesting", Message: fmt.Sprintf("%s: objects and arrays nest more than %d deep", at(text, offset), MaxDepth)}
	case errors.Is(err, errTooManyValues):
		return Fault{Rule: RuleSize, Message: fmt.Sprintf("the document has more than %d values", MaxValues)}
	case errors.Is(err, io.EOF):
		return Fault{Rule: ruleSyntax, Message: "the document is empty; it must be a JSON object"}
	case errors.Is(err, io.ErrUnexpectedEOF) || offset >= len(text):
		return Fault{Rule: ruleSyntax, Message: at(text, len(text)) + ": the document ends early; a closing bracket or quote is missing"}
	}
	return Fault{Rule: ruleSyntax, Message: at(text, offset) + ": " + syntaxAdvice(text[offset:])}
}

// syntaxAdvice stands in for the decoder's own message, which quotes the text.
func syntaxAdvice(rest []byte) string {
	switch first := rest[0]; {
	case first == '/' || first == '#':
		return "JSON has no comments; remove this one"
	case first == ',':
		return "a comma must stand between two values; remove this one"
	case first == '\'' || bytes.HasPrefix(rest, []byte("“")) || bytes.HasPrefix(rest, []byte("”")):
		return `JSON strings take straight double quotes (")`
	case first == '\\':
		return `this escape is not JSON; write a backslash as \\`
	case first == 0:
		return "the text has a NUL byte, as UTF-16 without a byte-order mark does; save the file as UTF-8"
	case first < ' ':
		return `a string cannot hold a line break or a tab; close the quote, or write \n or \t`
	case bytes.HasPrefix(rest, []byte("\u00a0")):
		return "this is a no-break space; replace it with a plain one"
	}
	return "this is not valid JSON; look for a missing comma, colon, quote or bracket"
}

func looksLikeYAML(text []byte) bool {
	return regexp.MustCompile(`\A(\s*#.*\n)*\s*(---|%YAML|(- +)?["']?[\w$.-]+["']?:(\s|\z))`).Match(text[:min(len(text), 64<<10)])
}
