package certificates

import (
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"net/mail"
	"net/netip"
	"strings"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// EABIdentity is what the key of the external account binding is sealed as. No secret has such a name.
const EABIdentity = "of the external account binding"

// Settings shows the cluster's.
func Settings(v state.View) api.ACME {
	s := v.ACME()
	return api.ACME{Directory: s.Directory, Contact: s.Contact, CABundle: s.CABundle, EABKeyID: s.EABKeyID, DNSListen: s.DNSListen}
}

// ChangeSettings stores a change, and has every name that has failed tried again.
func ChangeSettings(tx *state.Tx, vault *auth.Vault, change api.ACMEChange) error {
	s := *cmp.Or(state.ACMESettings.Get(tx, ""), new(record.ACME))
	moves := change.Directory != nil && cmp.Or(*change.Directory, api.LetsEncrypt) != tx.ACME().Directory
	if moves {
		s.CABundle, s.EABKeyID, s.SealedEABKey = "", "", nil
	}
	s.Directory, s.Contact = *cmp.Or(change.Directory, &s.Directory), *cmp.Or(change.Contact, &s.Contact)
	s.CABundle, s.DNSListen = *cmp.Or(change.CABundle, &s.CABundle), *cmp.Or(change.DNSListen, &s.DNSListen)
	if change.EABKeyID != nil || change.EABKey != nil {
		if err := bind(&s, vault, *cmp.Or(change.EABKeyID, new("")), *cmp.Or(change.EABKey, new(""))); err != nil {
			return err
		}
	}
	if err := checkSettings(s); err != nil {
		return err
	}
	state.ACMESettings.Put(tx, "", &s)
	for _, c := range state.Certificates.List(tx, "") {
		if c.Failure.Count > 0 {
			tx.UpdateCertificate(c.Host, func(c *record.Certificate) {
				c.Failure.Retry = true
				if moves {
					c.Failure.RetryAfter = time.Time{}
				}
			})
		}
	}
	return nil
}

func bind(s *record.ACME, vault *auth.Vault, id, key string) error {
	key = strings.TrimRight(key, "=")
	if (id == "") != (key == "") {
		return api.InvalidField("eab_key", "dependent", "an external account binding needs both its key and the key's id")
	}
	if _, err := base64.RawURLEncoding.DecodeString(key); err != nil {
		return api.InvalidField("eab_key", "type", "must be in base64url, as the authority gave it")
	}
	if strings.ContainsFunc(id, isBlankOrNotASCII) {
		return api.InvalidField("eab_key_id", "type", "must be printable ASCII, with no space")
	}
	s.EABKeyID, s.SealedEABKey = id, nil
	if key != "" {
		s.SealedEABKey = vault.Seal(EABIdentity, []byte(key))
	}
	return nil
}

func isBlankOrNotASCII(r rune) bool { return r <= ' ' || r > '~' }

func checkSettings(s record.ACME) error {
	if parsed, ok := spec.ParseWebURL(s.Directory); s.Directory != "" &&
		(!ok || parsed.Scheme != "https" || parsed.User != nil || strings.ContainsFunc(s.Directory, isBlankOrNotASCII)) {
		return api.InvalidField("directory", "url", "must be an https URL with no password, such as "+api.LetsEncrypt)
	}
	if parsed, err := mail.ParseAddress(s.Contact); s.Contact != "" && (err != nil || parsed.Address != s.Contact) {
		return api.InvalidField("contact", "type", "must be one e-mail address, such as ops@example.com")
	}
	if s.CABundle != "" && (!x509.NewCertPool().AppendCertsFromPEM([]byte(s.CABundle)) || strings.Contains(s.CABundle, "PRIVATE KEY")) {
		return api.InvalidField("ca_bundle", "type", "must hold certificates in PEM, and no key")
	}
	if s.DNSListen != "" && ParseDNSListen(s.DNSListen).Port() == 0 {
		return api.InvalidField("dns_listen", "type", "must be ADDRESS:PORT or :PORT, such as 192.0.2.7:53")
	}
	return nil
}

// ParseDNSListen gives the unspecified address for a port alone, and zero for what is malformed.
func ParseDNSListen(text string) netip.AddrPort {
	if strings.HasPrefix(text, ":") {
		text = "[::]" + text
	}
	parsed, _ := netip.ParseAddrPort(text)
	return parsed
}
