package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

func (a *app) certificate() *cobra.Command {
	list := listVerb(a, "certificate list", "List the certificates of all host names", api.ListCertificates, listing[api.Certificate]{
		header: "HOST NAMESPACE SOURCE STATE EXPIRES NEXT NOTE",
		empty:  "No workload serves a host name over TLS.",
		row: func(c api.Certificate) []string {
			return []string{c.Host, c.Namespace, joined(" ", string(c.Source), c.Secret), string(c.State),
				relativeTime(c.ExpiresAt), relativeTime(c.NextOrder), c.Reason}
		},
	}, func(l api.Certificates) []api.Certificate { return l.Certificates })
	return noun("certificate", "List certificates, try one again, and print the cluster's CA",
		list, a.certificateRetry(), a.certificateCA())
}

func (a *app) certificateRetry() *cobra.Command {
	return a.online(&cobra.Command{
		Use:   "retry HOST",
		Short: "Order a certificate again, once DNS is right",
		Long: `Order a host name's certificate again, as soon as the authority's limits allow.
If no order has failed, ask the authority now whether the certificate is due for renewal.`,
		Example: "  zero certificate retry shop.example.com",
	}, func(ctx context.Context, args []string) error {
		c, err := client.Get(ctx, a.control, api.RetryCertificate, client.At(args[0]))
		switch {
		case err != nil:
		case c.NextOrder.IsZero():
			a.result(c, "The certificate of %s is being ordered. `zero certificate list` shows how that goes.", c.Host)
		case c.Reason == "":
			a.result(c, "The certificate of %s is valid. The authority is being asked whether to renew it early.", c.Host)
		default:
			a.result(c, "The authority's limits allow the next order for %s %s, at %s.",
				c.Host, fromNow(c.NextOrder), timestamp(c.NextOrder))
		}
		return err
	})
}

func (a *app) certificateCA() *cobra.Command {
	return a.online(&cobra.Command{
		Use:   "ca",
		Short: "Print the CA that signs for .localhost, .test and .internal",
		Long: `Print the certificate of the CA that signs for names under .localhost, .test and .internal.
It is good for no other name, and it is not the CA that nodes and the API use.`,
		Example: "  zero certificate ca > ca.pem",
	}, func(ctx context.Context, _ []string) error {
		ca, err := client.Get(ctx, a.control, api.GetClusterCA, client.At())
		switch {
		case err != nil:
		case a.json:
			a.out.document(ca)
		default:
			for line := range strings.FieldsFuncSeq(ca.PEM, func(r rune) bool { return r == '\n' }) {
				a.out.say(plain, "%s", line)
			}
		}
		return err
	})
}
