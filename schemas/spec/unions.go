package spec

import (
	"errors"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// EnvValue is a variable's value: a JSON string, or an object that says where it comes from.
type EnvValue struct {
	Text string
	From *EnvSource
}

// EnvSource has one of secret, node and port.
type EnvSource struct {
	// Secret names the secret that is the variable's value.
	Secret string `json:"secret,omitzero" jsonschema:"maxLength=253"`
	// Version pins the secret. Default: its current version.
	Version int `json:"version,omitzero"`
	// Node is "name" for the name of the pod's node. Daemons only.
	Node string `json:"node,omitzero" jsonschema:"enum=name"`
	// Port names a listens entry with per_unit. The value is the number of the unit's public port.
	Port string `json:"port,omitzero"`
}

// MarshalJSONTo writes the string or the object.
func (v EnvValue) MarshalJSONTo(out *jsontext.Encoder) error {
	if v.From != nil {
		return json.MarshalEncode(out, v.From)
	}
	return json.MarshalEncode(out, v.Text)
}

// UnmarshalJSONFrom reads the string or the object.
func (v *EnvValue) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	*v = EnvValue{}
	if in.PeekKind() == '{' {
		return json.UnmarshalDecode(in, &v.From)
	}
	return json.UnmarshalDecode(in, &v.Text)
}

// PortRef is a port: a JSON string that names a listens entry, or a number.
type PortRef struct {
	Name   string
	Number int
}

// MarshalJSONTo writes the name or the number.
func (p PortRef) MarshalJSONTo(out *jsontext.Encoder) error {
	if p.Name != "" {
		return json.MarshalEncode(out, p.Name)
	}
	return json.MarshalEncode(out, p.Number)
}

// UnmarshalJSONFrom reads the name or the number.
func (p *PortRef) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	*p = PortRef{}
	if in.PeekKind() == '"' {
		return json.UnmarshalDecode(in, &p.Name)
	}
	return json.UnmarshalDecode(in, &p.Number)
}

// ListenPort is the port of a listens entry: a JSON number, or the string "any" or "leased".
type ListenPort int

const (
	// AnyPort stands for every port. It is not zero, so that a port that was left unset opens nothing.
	AnyPort ListenPort = -1
	// LeasedPort stands for the number of the unit's own public port.
	LeasedPort ListenPort = -2
)

// String gives the number, "any" or "leased".
func (p ListenPort) String() string {
	switch p {
	case AnyPort:
		return "any"
	case LeasedPort:
		return "leased"
	}
	return strconv.Itoa(int(p))
}

// MarshalJSONTo writes the number or the word.
func (p ListenPort) MarshalJSONTo(out *jsontext.Encoder) error {
	if p == AnyPort || p == LeasedPort {
		return json.MarshalEncode(out, p.String())
	}
	return json.MarshalEncode(out, int(p))
}

// UnmarshalJSONFrom reads the number or the word.
func (p *ListenPort) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	var ref PortRef
	if err := ref.UnmarshalJSONFrom(in); err != nil {
		return err
	}
	switch {
	case ref.Name == AnyPort.String():
		*p = AnyPort
	case ref.Name == LeasedPort.String():
		*p = LeasedPort
	case ref.Name != "" || ref.Number < 0:
		return errors.New(`a port is a number from 1 to 65535, "any" or "leased"`)
	default:
		*p = ListenPort(ref.Number)
	}
	return nil
}
