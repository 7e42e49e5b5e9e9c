package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

// The files of the published figures, and what encloses them in the page.
const (
	figuresFile = "performance.json"
	chartFile   = "performance.svg"
	pageFile    = "performance.md"

	beginMarker = "<!-- figures: begin -->\n"
	endMarker   = "<!-- figures: end -->\n"
)

var sideLabels = map[string]string{zero: "Zero", zeroCrun: "Zero with crun", kubernetes: "Kubernetes", podman: "Podman",
	bare: "containerd alone"}

// publish adds a run's rows to the figures in a folder, and rewrites its page's table and its chart from them.
func publish(runFile, dir string) error {
	figures, err := load(runFile)
	if err != nil {
		return err
	}
	if figures.Sizes != fullSizes {
		return fmt.Errorf("%s is of a run at other sizes than the default", runFile)
	}
	kept := filepath.Join(dir, figuresFile)
	switch earlier, err := load(kept); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case earlier.Machine != figures.Machine:
		return fmt.Errorf("%s is from another machine: remove it to start afresh", kept)
	default:
		figures.fillFrom(earlier)
	}
	page, err := os.ReadFile(filepath.Join(dir, pageFile))
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q", pageFile, beginMarker, endMarker)
	}
	return errors.Join(
		figures.save(kept),
		os.WriteFile(filepath.Join(dir, chartFile), []byte(figures.chart()), 0o644),
		os.WriteFile(filepath.Join(dir, pageFile), []byte(before+beginMarker+figures.markdown()+endMarker+after), 0o644),
	)
}

func load(path string) (r results, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(text, &r); err != nil {
		return r, fmt.Errorf("reading %s: %w", path, err)
	}
	if r.Version != resultsVersion {
		return r, fmt.Errorf("%s has version %d, not %d", path, r.Version, resultsVersion)
	}
	return r, nil
}

// fillFrom takes whole rows, so that the figures of one row are always of one run.
func (r *results) fillFrom(earlier results) {
	rows, sides := slices.Concat(r.Rows, earlier.Rows), slices.Concat(r.Sides, earlier.Sides)
	r.Rows, r.Sides = nil, slices.DeleteFunc(slices.Clone(allSides), func(side string) bool { return !slices.Contains(sides, side) })
	for _, name := range rowNames() {
		if at := slices.IndexFunc(rows, func(row result) bool { return row.Name == name }); at >= 0 {
			r.Rows = append(r.Rows, rows[at])
		}
	}
}

// markdown is the chart, a table of the rows that compare sides, and one of those that are Zero's alone.
func (r results) markdown() string {
	var compared, alone strings.Builder
	for _, row := range r.Rows {
		if value, ok := row.Medians[zero]; ok && len(row.Medians) == 1 {
			fmt.Fprintf(&alone, "| `%s` | %s | %s |\n", row.Name, row.Unit.readable(value), row.outcomes())
			continue
		}
		fmt.Fprintf(&compared, "| `%s` |", row.Name)
		for _, side := range r.Sides {
			if value, ok := row.Medians[side]; ok {
				fmt.Fprint(&compared, " ", row.Unit.readable(value))
			}
			compared.WriteString(" |")
		}
		fmt.Fprintf(&compared, " %s |\n", row.outcomes())
	}
	text := fmt.Sprintf("Medians on %s.\n\n![Bars that compare the sides, with the figures of the table below](%s)\n\n| Row |",
		r.Machine, chartFile)
	for _, side := range r.Sides {
		text += " " + sideLabels[side] + " |"
	}
	text += " Targets |\n" + strings.Repeat("|---", len(r.Sides)+2) + "|\n" + compared.String()
	if alone.Len() > 0 {
		text += "\n| Row | Zero | Targets |\n|---|---|---|\n" + alone.String()
	}
	return text
}

// outcomes names the targets that were not met.
func (r result) outcomes() string {
	var unmet []string
	for _, v := range r.Targets {
		if v.Outcome != "met" {
			unmet = append(unmet, v.Outcome+": "+v.Target)
		}
	}
	if len(unmet) == 0 && len(r.Targets) > 0 {
		return "met"
	}
	return strings.Join(unmet, "; ")
}

// readable writes a figure as prose has it.
func (u unit) readable(value float64) string {
	suffix := " " + string(u)
	switch {
	case u == ms && value >= 1000:
		value, suffix = value/1000, " s"
	case u == perSecond:
		suffix = " a second"
	case u == ofCore:
		suffix = string(u)
	case u == times:
		suffix = ""
	}
	if value == 0 {
		return "0"
	}
	digits := figure(value)
	for at := len(digits) - 3; value >= 999.5 && at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits + suffix
}
