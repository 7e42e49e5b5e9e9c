package backuprun

import (
	"strings"

	"github.com/go-json-experiment/json"
)

// maxOutputBytes bounds what control holds of a command's, a node's or restic's output.
const maxOutputBytes = 4 << 20

// output keeps the end of what is written to it.
type output struct{ kept []byte }

func (o *output) Write(data []byte) (int, error) {
	o.kept = append(o.kept, data...)
	o.kept = o.kept[max(0, len(o.kept)-maxOutputBytes):]
	return len(data), nil
}

// decode fails for an output whose start was dropped.
func decode[T any](o *output) (value T, _ error) {
	err := json.Unmarshal(o.kept, &value)
	return value, err
}

// end is short enough for an error.
func (o *output) end() string {
	const maxBytes = 300
	return strings.TrimSpace(strings.ToValidUTF8(string(o.kept[max(0, len(o.kept)-maxBytes):]), "\uFFFD"))
}
