package plan

import (
	"slices"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// CertificateCheck says, for each of some host names, why a version of a secret cannot serve it.
type CertificateCheck func(secret *record.Secret, hosts []string) []error

// certificates checks the secrets that host names are served from. They pin no version. With no check, they need only exist.
func (p *pinner) certificates(pod *spec.Pod, check CertificateCheck) {
	for i, listen := range pod.Listens {
		h := listen.HTTP()
		if h == nil || h.TLS.Secret() == "" {
			continue
		}
		field := strict.Index("pod.listens", i) + ".public.http.tls.secret"
		secret := p.secret(secretUse{field: field, secret: h.TLS.Secret()})
		if secret == nil || check == nil {
			continue
		}
		for j, err := range check(secret, h.Hosts) {
			if err == nil {
				continue
			}
			// A bad version that came later must not keep a workload from being scaled or rolled back.
			if c := state.Certificates.Get(p.view, h.Hosts[j]); c == nil || c.Namespace != p.namespace || c.Secret != secret.Name {
				p.fault(field, err.Error())
				break
			}
			if !slices.Contains(p.warnings, err.Error()) {
				p.warnings = append(p.warnings, err.Error())
			}
		}
	}
}
