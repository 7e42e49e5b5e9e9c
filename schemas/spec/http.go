package spec

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// PublicHTTP serves a port under host names, on ports 80 and 443 of every node.
type PublicHTTP struct {
	// Hosts are in lower case. *.example.com stands for any one label before example.com.
	Hosts []string `json:"hosts" jsonschema:"minItems=1,maxItems=100,uniqueItems=true"`
	// Path takes the requests whose path starts with its segments. The pod gets the whole path. Default: /.
	Path string `json:"path,omitzero" jsonschema:"maxLength=1024"`
	// TLS is "auto" for a certificate that Zero gets and renews, "none" for plain HTTP, or a secret. Default: "auto".
	TLS TLS `json:"tls,omitzero"`
	// H2C speaks HTTP/2 to the pod, as gRPC needs. Default: false.
	H2C bool `json:"h2c,omitzero"`
	// PerUnit makes the first label of each host, which must be a wildcard, the key of the unit that gets the request. Default: false.
	PerUnit bool `json:"per_unit,omitzero"`
	// AccessLog keeps a line for each request, which `zero logs --access` prints. Default: false.
	AccessLog bool `json:"access_log,omitzero"`
}

// The ports at which every node serves host names.
const (
	HTTPPort  = 80
	HTTPSPort = 443
)

// TLS says where a certificate comes from: a JSON string with its mode, or an object that names a secret.
type TLS struct {
	Mode TLSMode
	From *TLSSource
}

// TLSMode is how a host name gets its certificate when no secret holds one.
type TLSMode string

// The modes of TLS.
const (
	TLSAuto TLSMode = "auto"
	TLSNone TLSMode = "none"
)

// TLSSource names a certificate of your own.
type TLSSource struct {
	// Secret holds the chain and its key, in PEM. Nodes serve its current version.
	Secret string `json:"secret" jsonschema:"minLength=1,maxLength=253"`
}

// Secret is the name of the secret that holds the certificate, or "".
func (t TLS) Secret() string {
	if t.From == nil {
		return ""
	}
	return t.From.Secret
}

// MarshalJSONTo writes the mode or the object.
func (t TLS) MarshalJSONTo(out *jsontext.Encoder) error {
	if t.From != nil {
		return json.MarshalEncode(out, t.From)
	}
	return json.MarshalEncode(out, t.Mode)
}

// UnmarshalJSONFrom reads the mode or the object.
func (t *TLS) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	*t = TLS{}
	if in.PeekKind() == '{' {
		return json.UnmarshalDecode(in, &t.From)
	}
	return json.UnmarshalDecode(in, &t.Mode)
}

// HTTP gives the host names under which the port is served, or nil.
func (l Listen) HTTP() *PublicHTTP {
	if l.Public == nil {
		return nil
	}
	return l.Public.HTTP
}

// OpensPort reports whether nodes open a port for this one alone.
func (l Listen) OpensPort() bool { return l.Public != nil && l.Public.HTTP == nil }

// Prefix is the path as routes are compared: without a last slash, and so empty for the root.
func (h *PublicHTTP) Prefix() string { return strings.TrimRight(h.Path, "/") }

// AllLoopback reports whether some host names all lead to the client's own machine.
func AllLoopback(hosts []string) bool {
	return !slices.ContainsFunc(hosts, func(host string) bool { return !strings.HasSuffix("."+host, ".localhost") })
}
