package journal

import (
	"bytes"
	"errors"
	"io/fs"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/internal/stored"
)

var migrations = stored.Migrations{mergeLifeFile}

// format1LifeSuffix names the second file that an entry of format 1 may have. It stays until the pod is forgotten.
const format1LifeSuffix = ".life"

// mergeLifeFile leads to format 2. In format 1, changes of the pod's "life" were lines of a second file, and the one with the highest
// serial counted, unless the entry's own serial was higher still.
func mergeLifeFile(path string, data []byte) ([]byte, error) {
	var entry, pod map[string]jsontext.Value
	if err := json.Unmarshal(data, &entry); err != nil {
		return nil, err
	}
	var serial int
	if err := errors.Join(json.Unmarshal(entry["pod"], &pod), json.Unmarshal(entry["serial"], &serial)); err != nil {
		return nil, err
	}
	lines, err := os.ReadFile(path + format1LifeSuffix)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range bytes.Lines(lines) {
		var change struct {
			Serial int            `json:"serial"`
			Life   jsontext.Value `json:"life"`
		}
		cutShort := json.Unmarshal(line, &change) != nil
		if !cutShort && change.Serial > serial && pod != nil {
			serial, pod["life"] = change.Serial, change.Life
		}
	}
	delete(entry, "serial")
	entry["pod"], err = json.Marshal(pod)
	if err != nil {
		return nil, err
	}
	return json.Marshal(entry)
}
