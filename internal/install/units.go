package install

import (
	"bytes"
	"embed"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/template"
)

// The units.
const (
	ControlUnit = "zero-control.service"
	AgentUnit   = "zero-agent.service"
	podsUnit    = "zero-pods.service"
)

const unitDir = "/etc/systemd/system"

//go:embed units
var templates embed.FS

func unitFile(unit string) string { return filepath.Join(unitDir, unit) }

// IsInstalled reports whether the machine has any of the units.
func IsInstalled() bool {
	return exists(unitFile(ControlUnit)) || exists(unitFile(podsUnit)) || exists(unitFile(AgentUnit))
}

func unitRuns(program string) bool {
	for _, unit := range []string{ControlUnit, podsUnit, AgentUnit} {
		if text, _ := os.ReadFile(unitFile(unit)); bytes.Contains(text, []byte("="+program+" ")) {
			return true
		}
	}
	return false
}

// units are in the order in which they start.
func (s Settings) units() []string {
	if s.Control {
		return []string{ControlUnit, podsUnit, AgentUnit}
	}
	return []string{podsUnit, AgentUnit}
}

func (s Settings) unitText(unit, program string) ([]byte, error) {
	parsed, err := template.New(unit).Funcs(template.FuncMap{"quote": quote}).ParseFS(templates, "units/"+unit)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = parsed.Execute(&text, struct {
		Settings
		Program string
	}{s, program})
	return text.Bytes(), err
}

// quote makes one word of a command line, in which systemd expands nothing.
func quote(word string) string {
	return strings.NewReplacer("%", "%%", "$", "$$").Replace(strconv.Quote(word))
}
