package agones

import (
	"bytes"
	"net/url"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// request is a message that a method takes, from gRPC or from REST.
type request interface {
	readField(field) error
	readREST(restRequest) error
}

// restRequest is what a REST call says. Its name is that of the counter or list in its path.
type restRequest struct {
	name  string
	query url.Values
	body  []byte
}

// readJSON takes no body for an empty message, and a field's name in any of its spellings, as in countDiff and count_diff.
func readJSON[T any](body []byte, into *T) error {
	if len(bytes.TrimSpace(body)) == 0 {
		return nil
	}
	if err := json.Unmarshal(body, into, json.MatchCaseInsensitiveNames(true)); err != nil {
		return refuse(invalidArgument, "the body is not the JSON that this method takes: %.200v", err)
	}
	return nil
}

// integer is an int64, which protobuf's JSON gives as a number or as a string.
type integer int64

func (i *integer) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	token, err := in.ReadToken()
	if err != nil || token.Kind() == 'n' {
		return err
	}
	value, err := strconv.ParseInt(token.String(), 10, 64)
	// Some engines' JSON has only floating-point numbers, and writes 5 as 5.0.
	if float, floatErr := strconv.ParseFloat(token.String(), 64); err != nil && floatErr == nil && float == float64(int32(float)) {
		value, err = int64(float), nil
	}
	*i = integer(value)
	return err
}

func (*empty) readField(field) error          { return nil }
func (e *empty) readREST(r restRequest) error { return readJSON(r.body, e) }

type duration struct {
	Seconds integer `json:"seconds"`
}

func (d *duration) readField(f field) error {
	if f.number == 1 {
		return f.readNumber(&d.Seconds)
	}
	return nil
}

func (d *duration) readREST(r restRequest) error { return readJSON(r.body, d) }

type keyValue struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

func (k *keyValue) readField(f field) error {
	switch f.number {
	case 1:
		return f.readText(&k.Key)
	case 2:
		return f.readText(&k.Value)
	}
	return nil
}

func (k *keyValue) readREST(r restRequest) error { return readJSON(r.body, k) }

// named is GetCounterRequest and GetListRequest.
type named struct{ name string }

func (n *named) readField(f field) error {
	if f.number == 1 {
		return f.readText(&n.name)
	}
	return nil
}

func (n *named) readREST(r restRequest) error {
	n.name = r.name
	return nil
}

// listValue is AddListValueRequest and RemoveListValueRequest.
type listValue struct {
	name  string
	Value string `json:"value"`
}

func (l *listValue) readField(f field) error {
	switch f.number {
	case 1:
		return f.readText(&l.name)
	case 2:
		return f.readText(&l.Value)
	}
	return nil
}

func (l *listValue) readREST(r restRequest) error {
	err := readJSON(r.body, l)
	l.name = r.name
	return err
}

// counterUpdate is UpdateCounterRequest, with the fields of the one message in it.
type counterUpdate struct {
	name      string
	Count     *integer `json:"count"`
	Capacity  *integer `json:"capacity"`
	CountDiff integer  `json:"countDiff"`
}

func (c *counterUpdate) readField(outer field) error {
	if outer.number != 1 {
		return nil
	}
	return outer.readMessage(func(f field) error {
		switch f.number {
		case 1:
			return f.readText(&c.name)
		case 2:
			return f.readOptional(&c.Count)
		case 3:
			return f.readOptional(&c.Capacity)
		case 4:
			return f.readNumber(&c.CountDiff)
		}
		return nil
	})
}

func (c *counterUpdate) readREST(r restRequest) error {
	err := readJSON(r.body, c)
	c.name = r.name
	return err
}

// listUpdate is UpdateListRequest. Its mask names the fields that count.
type listUpdate struct {
	name     string
	capacity integer
	values   []string
	mask     []string
	// hasMask means that a gRPC call has a mask, even an empty one.
	hasMask bool
}

func (l *listUpdate) readField(outer field) error {
	if outer.number > 2 {
		return nil
	}
	const theList, theMask = 1, 2
	l.hasMask = l.hasMask || outer.number == theMask
	return outer.readMessage(func(f field) error {
		switch {
		case outer.number == theList && f.number == 1:
			return f.readText(&l.name)
		case outer.number == theList && f.number == 2:
			return f.readNumber(&l.capacity)
		case outer.number == theList && f.number == 3:
			return f.appendText(&l.values)
		case outer.number == theMask && f.number == 1:
			return f.appendText(&l.mask)
		}
		return nil
	})
}

// readREST takes the mask from the query, or else from the fields that the body has.
func (l *listUpdate) readREST(r restRequest) error {
	var body struct {
		Capacity *integer `json:"capacity"`
		Values   []string `json:"values"`
	}
	err := readJSON(r.body, &body)
	l.name, l.values = r.name, body.Values
	if body.Capacity != nil {
		l.capacity, l.mask = *body.Capacity, append(l.mask, "capacity")
	}
	if body.Values != nil {
		l.mask = append(l.mask, "values")
	}
	for _, parameter := range []string{"updateMask", "update_mask"} {
		if mask := r.query.Get(parameter); mask != "" {
			l.mask = strings.Split(mask, ",")
		}
	}
	return err
}
