package api

import "time"

// The routes of certificates.
var (
	ListCertificates = route[None, Certificates]("listCertificates", get, "/v1/certificates", 200,
		"List the certificates of all host names, without their keys.", paged()...)
	RetryCertificate = route[None, Certificate]("retryCertificate", post, "/v1/certificates/{name}/retry", 200,
		"Order a host name's certificate again as soon as the authority's limits allow, or ask whether a good one is due for renewal.")
	GetClusterCA = route[None, ClusterCA]("getClusterCA", get, "/v1/cluster-ca", 200,
		"Get the CA that signs for names under .localhost, .test and .internal.")
	GetACME    = route[None, ACME]("getACME", get, "/v1/acme", 200, "Get which authority is asked for certificates.")
	UpdateACME = route[ACMEChange, ACME]("updateACME", patch, "/v1/acme", 200, "Change which authority is asked, or how.")
)

// LetsEncrypt is the directory of the authority that is asked unless another is set.
const LetsEncrypt = "https://acme-v02.api.letsencrypt.org/directory"

// Certificate is how one host name's is doing.
type Certificate struct {
	Host      string            `json:"host"`
	Namespace string            `json:"namespace"`
	Source    CertificateSource `json:"source"`
	// Secret is the one that the spec names.
	Secret string           `json:"secret,omitzero"`
	State  CertificateState `json:"state"`
	// Reason says what it waits for, or gives the cause of the last failure and the next step. A valid certificate may have one.
	Reason string `json:"reason,omitzero"`
	// Issuer, Serial and ExpiresAt are those of the certificate that nodes serve, if there is one.
	Issuer    string    `json:"issuer,omitzero"`
	Serial    string    `json:"serial,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// NextOrder is when it is renewed, or tried again.
	NextOrder time.Time `json:"next_order,omitzero"`
}

// CertificateSource is where a certificate comes from.
type CertificateSource string

// The sources of certificates.
const (
	SourceACME      CertificateSource = "acme"       // the authority that is set for the cluster
	SourceClusterCA CertificateSource = "cluster_ca" // the cluster's own CA
	SourceSecret    CertificateSource = "secret"     // a secret of the namespace
)

// CertificateState says whether a host name has a certificate that clients can accept.
type CertificateState string

// The states of a certificate.
const (
	CertificateValid   CertificateState = "valid"   // nodes serve one that has not expired
	CertificatePending CertificateState = "pending" // it has none, and one is being ordered
	CertificateFailed  CertificateState = "failed"  // it has none, and the last try to get one failed
)

// Certificates lists certificates by host name.
type Certificates struct {
	Certificates []Certificate `json:"certificates"`
	Page
}

// PlannedCertificates says where some host names of a plan get their certificates.
type PlannedCertificates struct {
	Hosts  []string          `json:"hosts"`
	Source CertificateSource `json:"source"`
	// Directory is the URL of the authority that is asked.
	Directory string `json:"directory,omitzero"`
	Secret    string `json:"secret,omitzero"`
	// Records are those that DNS needs for the wildcards among the names, as lines of a zone file.
	Records []string `json:"records,omitempty"`
}

// ClusterCA is the certificate that clients must trust to reach names under .localhost, .test and .internal. It is good for no others.
type ClusterCA struct {
	PEM string `json:"pem"`
}

// ACME says which authority is asked for certificates, and how.
type ACME struct {
	// Directory is the authority's URL.
	Directory string `json:"directory"`
	// Contact is the e-mail address that the authority is given.
	Contact string `json:"contact,omitzero"`
	// CABundle, in PEM, is trusted for the directory in place of the system's CAs.
	CABundle string `json:"ca_bundle,omitzero"`
	// EABKeyID names the key of the external account binding.
	EABKeyID string `json:"eab_key_id,omitzero"`
	// DNSListen is where control answers the challenges of wildcards, while there are any.
	DNSListen string `json:"dns_listen"`
}

// ACMEChange sets the fields that it has. An empty text brings a field's default back.
type ACMEChange struct {
	// Directory is an https URL. Another one than before drops the CA bundle and the external account binding, unless they are given.
	Directory *string `json:"directory,omitzero" jsonschema:"maxLength=512"`
	Contact   *string `json:"contact,omitzero" jsonschema:"maxLength=254"`
	CABundle  *string `json:"ca_bundle,omitzero" jsonschema:"maxLength=524288"`
	// EABKeyID and EABKey go together.
	EABKeyID *string `json:"eab_key_id,omitzero" jsonschema:"maxLength=512"`
	// EABKey is in base64url, as authorities give it. It is stored encrypted, and never shown again.
	EABKey *string `json:"eab_key,omitzero" jsonschema:"maxLength=1024"`
	// DNSListen is ADDRESS:PORT, or :PORT for each address of control's machine that others can reach. Default: :53.
	DNSListen *string `json:"dns_listen,omitzero" jsonschema:"maxLength=64"`
}
