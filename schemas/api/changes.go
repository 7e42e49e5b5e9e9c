package api

// ObjectKind is a kind of thing that the API shows.
type ObjectKind string

// The kinds of object.
const (
	KindNamespace ObjectKind = "namespace"
	KindWorkload  ObjectKind = "workload"
	KindUnit      ObjectKind = "unit"
	KindWebhooks  ObjectKind = "webhooks" // the URLs that a workload's events go to
	KindSecret    ObjectKind = "secret"
	KindVolume    ObjectKind = "volume"
	KindGrant     ObjectKind = "grant"
	KindNode      ObjectKind = "node"
	KindToken     ObjectKind = "token"
	KindImage     ObjectKind = "image"

	KindCertificate ObjectKind = "certificate" // its name is a host name
)

// Object names something that the API shows.
type Object struct {
	Kind ObjectKind `json:"kind"`
	// Namespace is empty for what belongs to the whole cluster.
	Namespace string `json:"namespace,omitzero"`
	// Name is a unit's workload's.
	Name string `json:"name"`
	// Key is a unit's.
	Key string `json:"key,omitzero"`
}

// Owner is the namespace that has the object, or that it is.
func (o Object) Owner() string {
	if o.Kind == KindNamespace {
		return o.Name
	}
	return o.Namespace
}

// ObjectChange says that an object has come, changed or gone. Get the object to see how it is now.
type ObjectChange struct {
	Object
	Deleted bool `json:"deleted,omitzero"`
}

// Changes is a part of the whole cluster's stream of changes.
type Changes struct {
	Changes []ObjectChange `json:"changes"`
	// Cursor is where the stream goes on: pass it as after.
	Cursor string `json:"cursor"`
}

// ListChanges follows the cluster.
var ListChanges = route[None, Changes]("listChanges", get, "/v1/changes", 200,
	"Read the changes of the whole cluster. With Accept: text/event-stream, follow them.",
	Parameter{"after", "A cursor. Default: the present."},
	Parameter{"wait_seconds", "Wait this long, 120 seconds at most, if there is no change yet."})
