package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/client/e2b"
	"github.com/zero/zero/schemas/api"
)

// bridgeAddress is what e2b prints under --json.
type bridgeAddress struct {
	URL string `json:"url"`
}

// bridgeOptions are the flags of e2b.
type bridgeOptions struct{ listen, domain, certificate, key string }

func (a *app) e2b() *cobra.Command {
	var options bridgeOptions
	cmd := a.namespaced(&cobra.Command{
		Use:   "e2b NAME...",
		Short: "Serve E2B's API, with workloads as its templates",
		Long: `Serve E2B's API until interrupted, so that E2B's SDKs run their sandboxes as units of these workloads.
The first is the default template. Callers must send the key that is in $E2B_API_KEY.`,
		Example: `  zero e2b box
  zero e2b box browser --listen :443 --domain sandboxes.example.com --tls-cert chain.pem --tls-key key.pem`,
		ValidArgsFunction: a.complete(a.workloadNames),
	}, func(ctx context.Context, args []string) error { return a.serveE2B(ctx, args, options) })
	flags := cmd.Flags()
	flags.StringVar(&options.listen, "listen", "127.0.0.1:3000", "the `ADDRESS` to listen on")
	flags.StringVar(&options.domain, "domain", "", "the `NAME` under which sandboxes' ports have host names (default: localhost:PORT)")
	flags.StringVar(&options.certificate, "tls-cert", "", "serve HTTPS with the certificate chain in this PEM `FILE`")
	flags.StringVar(&options.key, "tls-key", "", "the PEM `FILE` with that certificate's key")
	return cmd
}

func (a *app) serveE2B(ctx context.Context, templates []string, options bridgeOptions) error {
	config := e2b.Config{Namespace: a.namespace(), Templates: templates, APIKey: os.Getenv("E2B_API_KEY")}
	if err := e2b.CheckAPIKey(config.APIKey); err != nil {
		return fmt.Errorf("set E2B_API_KEY to the key that callers must send; %w", err)
	}
	if strings.ContainsAny(options.domain, "/* ") {
		return fmt.Errorf("--domain takes a name such as sandboxes.example.com, not %q", options.domain)
	}
	if a.givenNamespace == "" {
		identity, err := client.Get(ctx, a.control, api.WhoAmI, client.At())
		if err != nil {
			return err
		}
		if namespace, _, isPrincipal := strings.Cut(identity.Principal, "/"); isPrincipal {
			config.Namespace = namespace
		}
	}
	if err := e2b.CheckTemplates(ctx, a.control, config); err != nil {
		return err
	}
	listener, scheme, err := options.open()
	if err != nil {
		return err
	}
	defer listener.Close()
	address := listener.Addr().(*net.TCPAddr)
	config.Domain = cmp.Or(options.domain, fmt.Sprint("localhost:", address.Port))
	bridge, err := e2b.New(a.control, config)
	if err != nil {
		return err
	}
	if scheme == "http" && !address.IP.IsLoopback() {
		a.note(yellow, "Keys and files cross the network unencrypted. Use --tls-cert and --tls-key, unless a proxy in front has TLS.")
	}
	if url := scheme + "://" + address.String(); a.json {
		a.out.record(bridgeAddress{url})
	} else {
		a.out.say(plain, "Serving E2B's API at %s. Set E2B_API_URL and E2B_SANDBOX_URL to that. Ctrl-C ends it.", url)
	}
	return bridge.Serve(ctx, listener)
}

func (o bridgeOptions) open() (_ net.Listener, scheme string, _ error) {
	if (o.certificate == "") != (o.key == "") {
		return nil, "", errors.New("--tls-cert and --tls-key go together")
	}
	if o.certificate == "" {
		listener, err := net.Listen("tcp", o.listen)
		return listener, "http", err
	}
	certificate, err := tls.LoadX509KeyPair(o.certificate, o.key)
	if err != nil {
		return nil, "", fmt.Errorf("--tls-cert and --tls-key cannot be used: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}}
	listener, err := tls.Listen("tcp", o.listen, config)
	return listener, "https", err
}
