package unit

import "maps"

// Limits of what a process publishes with the labels signal.
const (
	MaxPublishedLabels = 32
	MaxAnnotations     = 32
	MaxAnnotationBytes = 16 << 10
)

// LabelsChange is the argument of the labels signal. It sets what it names, and removes what it gives nil.
type LabelsChange struct {
	Labels      map[string]*string `json:"labels,omitempty"`
	Annotations map[string]*string `json:"annotations,omitempty"`
}

// Published is what a pod says of itself, and so is untrusted. It is replaced and never changed, so its address identifies it.
type Published struct {
	Counts
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations are like labels, but longer, and no selector matches them.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Value is the zero Published for nil, which is that of a pod that has never had any.
func (p *Published) Value() (value Published) {
	if p != nil {
		return *p
	}
	return value
}

// Under gives the published labels with those of callers laid over them, so that a pod can change none of the latter.
func (p *Published) Under(given map[string]string) map[string]string {
	if p == nil || len(p.Labels) == 0 {
		return given
	}
	merged := maps.Clone(p.Labels)
	maps.Copy(merged, given)
	return merged
}

// Bytes is the size of its labels, annotations and lists.
func (p *Published) Bytes() int {
	value := p.Value()
	return TextBytes(value.Labels) + TextBytes(value.Annotations) + value.ListBytes()
}

// TextBytes is the size of some labels' or annotations' names and values.
func TextBytes(pairs map[string]string) (size int) {
	for name, value := range pairs {
		size += len(name) + len(value)
	}
	return size
}
