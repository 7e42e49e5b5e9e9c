package install

import (
	"errors"
	"strings"

	"github.com/zero/zero/schemas/mirrors"
)

const (
	// environmentFile is root's alone, unlike a unit, since a proxy's URL may hold a password.
	environmentFile = StateDir + "/environment"
	trustDir        = StateDir + "/trust"
	trustFile       = trustDir + "/ca.pem"
	// systemTrustDirs are those that Go reads when SSL_CERT_DIR is not set.
	systemTrustDirs = "/etc/ssl/certs:/etc/pki/tls/certs"
)

// Outbound is how the machine's services reach registries. They get it as variables.
type Outbound struct {
	Mirrors []string `json:"mirrors,omitempty"`
	Proxy   string   `json:"proxy,omitzero"`
	NoProxy []string `json:"no_proxy,omitempty"`
	// CAs are certificates in PEM, trusted besides the system's.
	CAs string `json:"cas,omitzero"`
}

// Environment is the text of the units' EnvironmentFile, which they have only if it is not empty.
func (o Outbound) Environment() (text string) {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	set := func(name, value string) {
		if value != "" {
			text += name + `="` + escape.Replace(value) + "\"\n"
		}
	}
	set(mirrors.Variable, strings.Join(o.Mirrors, ","))
	set("HTTPS_PROXY", o.Proxy)
	set("NO_PROXY", strings.Join(o.NoProxy, ","))
	if o.CAs != "" {
		set("SSL_CERT_DIR", trustDir+":"+systemTrustDirs)
	}
	return text
}

// writeOutbound has both services restarted for any change, since a process reads its variables and its roots once.
func (m *Machine) writeOutbound(o Outbound) error {
	if o.CAs != "" {
		if err := makeDirs(trustDir); err != nil {
			return err
		}
	}
	return errors.Join(m.update(trustFile, []byte(o.CAs), 0o644, ControlUnit, AgentUnit),
		m.update(environmentFile, []byte(o.Environment()), 0o600, ControlUnit, AgentUnit))
}
