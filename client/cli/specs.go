package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zero/zero/client/specfile"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

// readSpecs reads files and folders, of which one may be a terminal or a pipe that never ends.
func readSpecs(ctx context.Context, paths []string) (*specfile.Set, error) {
	return interruptibly(ctx, func() (*specfile.Set, error) { return specfile.Read(paths...) })
}

// checkSpecs lists the faults that need no server.
func (a *app) checkSpecs(set *specfile.Set) error {
	for _, d := range set.Documents {
		if err := a.checkNamespace(d.Spec.Namespace, d.Label()); err != nil {
			return err
		}
	}
	if set.Check(a.namespace()) {
		return nil
	}
	var placed []placedFault
	for _, d := range set.Documents {
		placed = append(placed, placeFaults(d.Source, d.Faults)...)
	}
	return faultsInFiles(api.Invalid, placed)
}

// checkNamespace refuses a file that is for another namespace than --namespace names.
func (a *app) checkNamespace(namespace, file string) error {
	if namespace != "" && a.givenNamespace != "" && namespace != a.givenNamespace {
		return fmt.Errorf("%s is for the namespace %q, and --namespace says %q; leave the flag out, or change the spec",
			file, namespace, a.givenNamespace)
	}
	return nil
}

// inSpecs places the faults that control has found in a set in their files. Other errors pass through.
func inSpecs(err error, set *specfile.Set, field func(index int) string) error {
	invalid := faultList(err)
	if invalid == nil {
		return err
	}
	var placed []placedFault
	rest := slices.Clone(invalid.Details)
	for i, d := range set.Documents {
		var own []strict.Fault
		rest = slices.DeleteFunc(rest, func(fault strict.Fault) (found bool) {
			fault.Field, found = strings.CutPrefix(fault.Field, field(i)+".")
			if found {
				own = append(own, fault)
			}
			return found
		})
		placed = append(placed, placeFaults(d.Source, own)...)
	}
	if len(placed) == 0 {
		return err
	}
	for _, fault := range rest {
		placed = append(placed, placedFault{Fault: fault})
	}
	return faultsInFiles(invalid.Code, placed)
}

// checked is what check prints under --json.
type checked struct {
	Specs    []checkedSpec `json:"specs"`
	Warnings []string      `json:"warnings"`
}

type checkedSpec struct {
	File      string `json:"file"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (a *app) check() *cobra.Command {
	cmd := a.offline(&cobra.Command{
		Use:   "check PATH...",
		Short: "Find the faults of specs, with no server",
		Long: `Find the faults of specs, and the clashes between them, with no server. A PATH is a file of JSON or YAML,
a folder of those, or - for standard input. Images, secrets and other workloads are checked by a plan.`,
		Example: `  zero check web.yaml
  zero check shop/`,
		ValidArgsFunction: completeFile,
	}, func(ctx context.Context, args []string) error {
		set, err := readSpecs(ctx, args)
		if err != nil {
			return err
		}
		if err := a.checkSpecs(set); err != nil {
			refused := asFailure(err)
			refused.Message = strings.TrimSuffix(refused.Message, unchangedSuffix) // it never changes anything
			return refused
		}
		result := checked{Warnings: namesBeyond(set)}
		for _, d := range set.Documents {
			result.Specs = append(result.Specs, checkedSpec{specfile.Name(d.Path), d.Spec.Namespace, d.Spec.Name})
		}
		for _, warning := range result.Warnings {
			a.note(yellow, "Warning: %s", warning)
		}
		a.result(result, "Checked %s, and found no fault.", count(len(result.Specs), "spec"))
		return nil
	})
	accept(cmd, namespaceFlag)
	return cmd
}

// namesBeyond warns of the names in settings.after that are not in the set. Only control knows whether they exist.
func namesBeyond(set *specfile.Set) (warnings []string) {
	names := map[string][]string{}
	for _, d := range set.Documents {
		names[d.Spec.Namespace] = append(names[d.Spec.Namespace], d.Spec.Name)
	}
	for _, d := range set.Documents {
		for i, name := range d.Spec.Settings.After {
			if known := names[d.Spec.Namespace]; !slices.Contains(known, name) {
				fault := strict.Fault{Field: strict.Index("settings.after", i),
					Message: name + " is not among these specs, so it must exist when they are applied" + strict.Suggest(name, known)}
				warnings = append(warnings, placeFaults(d.Source, []strict.Fault{fault})[0].String())
			}
		}
	}
	return warnings
}
