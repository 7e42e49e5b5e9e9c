package console

import (
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/zero/zero/client/wording"
)

// The measures of a picture, in pixels.
const (
	boxWidth, boxHeight = 168, 48
	// laneHeight is the room of an arrow that passes through a column.
	laneHeight        = 4
	columnGap, rowGap = 72, 16
	margin            = 8
	// boxLetters is how many letters of a name fit.
	boxLetters = 18
)

// box is a workload, or something outside the cluster.
type box struct {
	ID, Namespace, Name, Detail, Link string
	Tone                              wording.Tone
	X, Y                              int

	column int
	// lane is set on what stands for an arrow in a column that it passes. It is not drawn.
	lane bool
	// before are the boxes and lanes of the column to its left that lead to it.
	before []*box
}

// Label is as much of the name as fits.
func (b *box) Label() string { return shorten(b.Name, boxLetters) }

// Caption is as much of the detail as fits, in its smaller letters.
func (b *box) Caption() string { return shorten(b.Detail, boxLetters+6) }

func shorten(text string, letters int) string {
	if utf8.RuneCountInString(text) <= letters {
		return text
	}
	return fmt.Sprintf("%.*s…", letters-1, text)
}

func (b *box) height() int {
	if b.lane {
		return laneHeight
	}
	return boxHeight
}

func (b *box) middle() int { return b.Y + b.height()/2 }

// arrow leads from a caller to what it calls.
type arrow struct {
	From, To *box
	// Path always runs from left to right. Backward is set where the arrow points the other way, to close a cycle.
	Path     string
	Backward bool

	through []*box
}

type graph struct {
	boxes  []*box
	arrows []*arrow
}

// picture is a graph that is laid out.
type picture struct {
	Width, Height int
	Boxes         []*box
	Arrows        []*arrow
}

// connect reports whether the picture has room for an arrow.
func (g *graph) connect(from, to box) bool {
	if slices.ContainsFunc(g.arrows, func(a *arrow) bool { return a.From.ID == from.ID && a.To.ID == to.ID }) {
		return true
	}
	boxes := slices.Clip(g.boxes)
	find := func(b box) *box {
		index := slices.IndexFunc(boxes, func(known *box) bool { return known.ID == b.ID })
		if index < 0 {
			index, boxes = len(boxes), append(boxes, &b)
		}
		return boxes[index]
	}
	added := &arrow{From: find(from), To: find(to)}
	if len(boxes) > mostBoxes || len(g.arrows) == mostArrows {
		return false
	}
	g.boxes, g.arrows = boxes, append(g.arrows, added)
	return true
}

// layOut puts callers to the left of what they call, and each box near those that lead to it.
func (g *graph) layOut() picture {
	g.assignColumns()
	var columns [][]*box
	place := func(b *box) {
		for len(columns) <= b.column {
			columns = append(columns, nil)
		}
		columns[b.column] = append(columns[b.column], b)
	}
	for _, b := range g.boxes {
		place(b)
	}
	for _, a := range g.arrows {
		left, right := a.From, a.To
		if a.Backward {
			left, right = right, left
		}
		a.through = []*box{left}
		for column := left.column + 1; column <= right.column; column++ {
			next := right
			if column < right.column {
				next = &box{lane: true, column: column}
				place(next)
			}
			next.before, a.through = append(next.before, a.through[len(a.through)-1]), append(a.through, next)
		}
	}
	p := picture{Boxes: g.boxes, Arrows: g.arrows, Width: len(columns)*(boxWidth+columnGap) - columnGap + 2*margin}
	for _, column := range columns {
		p.Height = max(p.Height, stack(column)+margin)
	}
	for _, a := range g.arrows {
		a.Path = pathThrough(a.through)
	}
	return p
}

// assignColumns turns the arrows that close cycles around, and puts each box after the longest chain that leads to it.
func (g *graph) assignColumns() {
	var finished []*box
	seen := map[*box]bool{}
	var visit func(*box)
	visit = func(b *box) {
		seen[b] = true
		for _, a := range g.arrows {
			if a.From == b && !seen[a.To] {
				visit(a.To)
			} else if a.From == b {
				a.Backward = !slices.Contains(finished, a.To)
			}
		}
		finished = append(finished, b)
	}
	for _, b := range g.boxes {
		if !seen[b] {
			visit(b)
		}
	}
	for _, b := range slices.Backward(finished) {
		for _, a := range g.arrows {
			if a.From == b && !a.Backward {
				a.To.column = max(a.To.column, b.column+1)
			} else if a.To == b && a.Backward {
				a.From.column = max(a.From.column, b.column+1)
			}
		}
	}
}

// stack places a column's boxes, each as near as it can to the level of those before it, and gives the column's lower end.
func stack(column []*box) (bottom int) {
	level := func(b *box) (sum int) {
		for _, earlier := range b.before {
			sum += earlier.middle()
		}
		return sum / max(1, len(b.before))
	}
	slices.SortStableFunc(column, func(a, b *box) int { return level(a) - level(b) })
	bottom = margin - rowGap
	for _, b := range column {
		b.X, b.Y = margin+b.column*(boxWidth+columnGap), max(bottom+rowGap, level(b)-b.height()/2)
		bottom = b.Y + b.height()
	}
	return bottom
}

func pathThrough(boxes []*box) string {
	path := fmt.Sprintf("M%d,%d", boxes[0].X+boxWidth, boxes[0].middle())
	for i, b := range boxes[1:] {
		path += fmt.Sprintf("C%[1]d,%[2]d %[1]d,%[3]d %[4]d,%[3]d", b.X-columnGap/2, boxes[i].middle(), b.middle(), b.X)
		if b.lane {
			path += fmt.Sprint("h", boxWidth)
		}
	}
	return path
}
