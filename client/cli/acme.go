package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/client/wording"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

func (a *app) acme() *cobra.Command {
	cmd := noun("acme", "Choose the authority that is asked for certificates", a.acmeSet(), a.acmeShow(), a.acmeReset())
	cmd.Aliases = nil
	return cmd
}

func (a *app) acmeSet() *cobra.Command {
	var directory, contact, bundleFile, keyID, keyFile, dnsListen string
	cmd := a.online(&cobra.Command{
		Use:   "set",
		Short: "Change the authority, or what it is told",
		Long: `Change the settings that are given, and keep the others. Names that have failed are tried again.
Another directory drops the CA bundle and the external account binding, and every certificate is ordered from it anew.`,
		Example: `  zero acme set --contact ops@example.com
  zero acme set --directory https://ca.example.com/acme/directory --ca-bundle root.pem
  zero acme set --eab-key-id kid-1 --eab-key-file key.txt`,
	}, func(ctx context.Context, _ []string) error {
		change := api.ACMEChange{Directory: ifGiven(directory), Contact: ifGiven(contact), EABKeyID: ifGiven(keyID),
			DNSListen: ifGiven(dnsListen)}
		if bundleFile != "" {
			bundle, err := readInput(ctx, bundleFile, strict.MaxBytes)
			if err != nil {
				return err
			}
			if len(bundle) == 0 {
				return api.InvalidField("ca_bundle", "type", "is empty, and must hold certificates in PEM")
			}
			change.CABundle = new(strings.ToValidUTF8(string(bundle), "?"))
		}
		if keyFile != "" {
			key, err := a.readSecret(ctx, "the key", keyFile)
			if err != nil {
				return err
			}
			change.EABKey = new(strings.ToValidUTF8(strings.TrimSpace(string(key)), "?"))
		}
		return a.showACME(client.Call(ctx, a.control, api.UpdateACME, client.At(), change))
	})
	flags := cmd.Flags()
	flags.StringVar(&directory, "directory", "", "the `URL` of the authority's ACME directory (default: Let's Encrypt)")
	flags.StringVar(&contact, "contact", "", "the e-mail `ADDRESS` that the authority is given")
	flags.StringVar(&bundleFile, "ca-bundle", "", "a `FILE` of CAs to trust for the directory, in place of the system's")
	flags.StringVar(&keyID, "eab-key-id", "", "the `ID` of the key of an external account binding")
	flags.StringVar(&keyFile, "eab-key-file", "", "the `FILE` that holds that key, or - for standard input")
	flags.StringVar(&dnsListen, "dns-listen", "", "the `ADDRESS:PORT` at which control answers the challenges of wildcards (default: :53)")
	cmd.MarkFlagsOneRequired("directory", "contact", "ca-bundle", "eab-key-id", "dns-listen")
	cmd.MarkFlagsRequiredTogether("eab-key-id", "eab-key-file")
	return cmd
}

func ifGiven(flag string) *string {
	if flag == "" {
		return nil
	}
	return &flag
}

func (a *app) acmeShow() *cobra.Command {
	return a.online(&cobra.Command{
		Use: "show", Short: "Show which authority is asked", Example: "  zero acme show",
	}, func(ctx context.Context, _ []string) error {
		return a.showACME(client.Get(ctx, a.control, api.GetACME, client.At()))
	})
}

func (a *app) acmeReset() *cobra.Command {
	return a.online(&cobra.Command{
		Use: "reset", Short: "Go back to Let's Encrypt, and to every other default", Example: "  zero acme reset",
	}, func(ctx context.Context, _ []string) error {
		none := new("")
		return a.showACME(client.Call(ctx, a.control, api.UpdateACME, client.At(),
			api.ACMEChange{Directory: none, Contact: none, CABundle: none, EABKeyID: none, EABKey: none, DNSListen: none}))
	})
}

// showACME prints the answer of a call, unless that has failed.
func (a *app) showACME(settings api.ACME, err error) error {
	if err != nil {
		return err
	}
	a.result(settings, "Authority:  %s", wording.AuthorityName(settings.Directory))
	if a.json {
		return nil
	}
	if settings.Contact != "" {
		a.out.say(plain, "Contact:    %s", settings.Contact)
	}
	if settings.CABundle != "" {
		a.out.say(plain, "CA bundle:  %s", count(strings.Count(settings.CABundle, "BEGIN CERTIFICATE"), "certificate"))
	}
	if settings.EABKeyID != "" {
		a.out.say(plain, "EAB key id: %s", settings.EABKeyID)
	}
	a.out.say(plain, "DNS:        at %s, while a wildcard needs it", settings.DNSListen)
	return nil
}
