package strict

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text turns a file as it was saved, in UTF-8 or in UTF-16 with a byte-order mark, into UTF-8 without the mark.
func Text(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	if err != nil {
		return nil, fmt.Errorf("%s: the text is not UTF-8; save the file as UTF-8", at(text, len(text)))
	}
	return text, nil
}

// position counts lines, and characters within the line, from 1.
func position(text []byte, offset int) (line, column int) {
	before := text[:min(offset, len(text))]
	return bytes.Count(before, []byte("\n")) + 1, utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]) + 1
}

func at(text []byte, offset int) string {
	line, column := position(text, offset)
	return fmt.Sprintf("line %d, column %d", line, column)
}

const whitespace = " \t\r\n"

// skip is the offset of the first byte from offset on that is not in the set.
func skip(text []byte, offset int64, set string) int {
	return len(text) - len(bytes.TrimLeft(text[offset:], set))
}
