package setup

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"

	"github.com/spf13/pflag"

	"github.com/zero/zero/internal/install"
	"github.com/zero/zero/schemas/mirrors"
	"github.com/zero/zero/schemas/strict"
)

const maxCAFileBytes = 4 << 20

// outboundFlags say how both services reach registries.
type outboundFlags struct {
	*pflag.FlagSet
	given   install.Outbound
	caFiles []string
}

func newOutboundFlags() *outboundFlags {
	f := &outboundFlags{FlagSet: new(pflag.FlagSet)}
	f.StringSliceVar(&f.given.Mirrors, "registry-mirror", nil,
		"a `[REGISTRY=]HOST[/PATH]` to ask for images before Docker Hub, or before that registry; repeat it for more")
	f.StringVar(&f.given.Proxy, "proxy", "", "the `URL` of the HTTP proxy through which registries are reached")
	f.StringSliceVar(&f.given.NoProxy, "no-proxy", nil, "a `HOST`, domain or CIDR that is reached without the proxy; repeat it for more")
	f.StringArrayVar(&f.caFiles, "trust-ca", nil, "a `FILE` of CA certificates in PEM, to trust besides the system's; repeat it for more")
	return f
}

// over lays the flags that were given, and those that are unset, over what is saved.
func (f *outboundFlags) over(saved install.Outbound, unset []string) (install.Outbound, error) {
	replaces := func(name string) bool { return f.Changed(name) || slices.Contains(unset, name) }
	_, err := mirrors.Parse(f.given.Mirrors)
	if replaces("registry-mirror") {
		saved.Mirrors = f.given.Mirrors
	}
	if replaces("proxy") {
		saved.Proxy, err = f.given.Proxy, errors.Join(err, checkProxy(f.given.Proxy))
	}
	if replaces("no-proxy") {
		saved.NoProxy = f.given.NoProxy
	}
	if replaces("trust-ca") {
		saved.CAs = ""
	}
	for _, file := range f.caFiles {
		certificates, unreadable := readCAs(file)
		saved.CAs, err = saved.CAs+certificates, errors.Join(err, unreadable)
	}
	return saved, err
}

// checkProxy never quotes the URL, which may hold a password.
func checkProxy(proxy string) error {
	parsed, err := url.Parse(proxy)
	if proxy != "" && (err != nil || parsed.Hostname() == "" || !slices.Contains([]string{"http", "https", "socks5"}, parsed.Scheme)) {
		return errors.New("--proxy takes an http, https or socks5 URL, such as http://proxy.example.com:3128, " +
			"with any password percent-encoded")
	}
	return nil
}

// readCAs gives a file's certificates and nothing else, since the copy is open to all and the file may hold a key too.
func readCAs(file string) (certificates string, _ error) {
	opened, err := os.Open(file)
	if err != nil {
		return "", fmt.Errorf("--trust-ca: %w", err)
	}
	defer opened.Close()
	text, err := io.ReadAll(io.LimitReader(opened, maxCAFileBytes+1))
	if err != nil {
		return "", fmt.Errorf("--trust-ca: %w", err)
	} else if len(text) > maxCAFileBytes {
		return "", fmt.Errorf("--trust-ca: %s is larger than %d MiB", file, maxCAFileBytes>>20)
	}
	text, _ = strict.Text(text) // what is not text holds no PEM
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return "", fmt.Errorf("--trust-ca: %s holds a damaged certificate: %w", file, err)
		}
		certificates += string(pem.EncodeToMemory(block))
	}
	if certificates == "" {
		return "", fmt.Errorf("--trust-ca: %s holds no certificate in PEM; openssl x509 -inform der -in FILE converts a binary one", file)
	}
	return certificates, nil
}
