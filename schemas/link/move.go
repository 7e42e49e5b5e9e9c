package link

import "github.com/zero/zero/schemas/spec"

// ProtocolCopies is the first whose agents clone and move volumes.
const ProtocolCopies = 2

// MoveCall is a part of a volume's move, and has one of Send, Operation and Images.
//
// Control relays the sender's output to the receiver's input.
// The receiver writes a byte of output once it has caught up. The end of the sender's input means that the volume's pods have stopped.
type MoveCall struct {
	// Send is the id of the volume to send.
	Send string `json:"send,omitzero"`
	// Operation is the one to receive a volume for.
	Operation string `json:"operation,omitzero"`
	// Images are those to pull meanwhile, for the namespace with this id.
	Images      []MoveImage `json:"images,omitempty"`
	NamespaceID string      `json:"namespace_id,omitzero"`
}

// MoveImage is an image that the pods of a moving volume need.
type MoveImage struct {
	Image *spec.Resolved `json:"image"`
	// Login is the content of its pull secret.
	Login []byte `json:"login,omitzero"`
}
