// Package strict decodes JSON that must match a schema exactly, and reports
// everything that is wrong with a document at once.
package strict

// Fault is one thing wrong with a document.
type Fault struct {
	// Field is the path to the value, such as pod.containers[0].image. It is empty for the whole document.
	Field string `json:"field"`
	// Rule names the rule that the value breaks, such as required, unknown_field or enum.
	Rule string `json:"rule"`
	// Message says what is wrong and what to do about it.
	Message string `json:"message"`
	// Allowed lists the values, names or range that would be accepted.
	Allowed []string `json:"allowed"`
}
