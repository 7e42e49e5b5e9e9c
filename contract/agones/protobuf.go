package agones

import (
	"maps"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// The messages are few and small, so they are written and read by hand. Generated code would register
// its descriptors at each start of the zero command.

// encoder builds a message in protobuf's wire format.
type encoder []byte

func (e encoder) number(field protowire.Number, value int64) encoder {
	if value == 0 {
		return e
	}
	return protowire.AppendVarint(protowire.AppendTag(e, field, protowire.VarintType), uint64(value))
}

func (e encoder) text(field protowire.Number, value string) encoder {
	if value == "" {
		return e
	}
	return e.message(field, encoder(value))
}

// texts writes the empty ones too, since they take a place in the list.
func (e encoder) texts(field protowire.Number, values []string) encoder {
	for _, value := range values {
		e = e.message(field, encoder(value))
	}
	return e
}

func (e encoder) message(field protowire.Number, value encoder) encoder {
	return protowire.AppendBytes(protowire.AppendTag(e, field, protowire.BytesType), value)
}

// encodeMap writes a map whose values are strings or messages.
func encodeMap[V any](e encoder, field protowire.Number, entries map[string]V, encode func(V) encoder) encoder {
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		e = e.message(field, encoder{}.text(1, key).message(2, encode(entries[key])))
	}
	return e
}

func encodeText(value string) encoder { return encoder(value) }

// field is one field of a message that is being read.
type field struct {
	number   protowire.Number
	wireType protowire.Type
	varint   uint64
	bytes    []byte
}

// decode passes each field of a message to read, which ignores those that it does not know.
func decode(message []byte, read func(field) error) error {
	for len(message) > 0 {
		var f field
		var length int
		f.number, f.wireType, length = protowire.ConsumeTag(message)
		if length < 0 {
			return errMalformed()
		}
		message = message[length:]
		switch f.wireType {
		case protowire.VarintType:
			f.varint, length = protowire.ConsumeVarint(message)
		case protowire.BytesType:
			f.bytes, length = protowire.ConsumeBytes(message)
		case protowire.Fixed32Type, protowire.Fixed64Type:
			length = protowire.ConsumeFieldValue(f.number, f.wireType, message)
		default: // groups nest without bound, and proto3 has none
			length = -1
		}
		if length < 0 {
			return errMalformed()
		}
		message = message[length:]
		if err := read(f); err != nil {
			return err
		}
	}
	return nil
}

func errMalformed() error {
	return refuse(invalidArgument, "the request is not the protobuf message that this method takes")
}

func (f field) readNumber(into *integer) error {
	if f.wireType != protowire.VarintType {
		return errMalformed()
	}
	*into = integer(f.varint)
	return nil
}

func (f field) readText(into *string) error {
	if f.wireType != protowire.BytesType || !utf8.Valid(f.bytes) {
		return errMalformed()
	}
	*into = string(f.bytes)
	return nil
}

func (f field) appendText(to *[]string) error {
	*to = append(*to, "")
	return f.readText(&(*to)[len(*to)-1])
}

func (f field) readMessage(read func(field) error) error {
	if f.wireType != protowire.BytesType {
		return errMalformed()
	}
	return decode(f.bytes, read)
}

// readOptional reads a google.protobuf.Int64Value.
func (f field) readOptional(into **integer) error {
	*into = new(integer)
	return f.readMessage(func(value field) error {
		if value.number == 1 {
			return value.readNumber(*into)
		}
		return nil
	})
}
