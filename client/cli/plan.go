package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

const (
	planVersion = 1
	// maxPlanBytes has room for a spec, and for both sides of a change to all of it.
	maxPlanBytes = 4 * strict.MaxBytes
)

// savedPlan is what plan --out writes and plan --json prints.
type savedPlan struct {
	PlanVersion int `json:"plan_version"`
	api.Plan
}

func (a *app) plan() *cobra.Command {
	var out string
	var exitCode bool
	cmd := a.offline(&cobra.Command{
		Use:   "plan FILE",
		Short: "Show what applying a spec would change",
		Long: `Show what applying a spec would change: every field with its default written in, the image
digests and secret versions that it pins, the effect, and whether the pods fit. It changes nothing.
A FILE of - is standard input.`,
		Example: `  zero plan web.json
  zero plan web.json --out web.plan --exit-code
  yq -o=json web.yaml | zero plan -`,
		ValidArgsFunction: completeFile,
	}, func(ctx context.Context, args []string) error {
		if sameFile(args[0], out) {
			return errors.New("--out names the spec itself, which would be lost; name another file")
		}
		plan, err := a.planFile(ctx, args[0])
		if err != nil {
			return err
		}
		saved := savedPlan{planVersion, plan}
		if a.json || out == standardInput {
			a.out.document(saved)
		} else {
			showPlan(a.out, &plan)
		}
		if out != "" && out != standardInput {
			if err := saved.write(out); err != nil {
				return fmt.Errorf("the plan was not saved: %w", err)
			}
			a.note(plain, "Saved. `zero apply --plan %s` applies exactly this.", out)
		}
		if exitCode && plan.Effect.Changes() {
			return exitStatus(exitChanges)
		}
		return nil
	})
	accept(cmd, configFlag, namespaceFlag)
	cmd.Flags().StringVar(&out, "out", "", "save the plan to `FILE`, for apply --plan")
	cmd.Flags().BoolVar(&exitCode, "exit-code", false, "exit with 2 if anything would change")
	return cmd
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// planFile has control plan a spec. Control sees the file as it was saved, and so lists the faults
// that it alone can find along with the others. Without control, the others are still listed.
func (a *app) planFile(ctx context.Context, path string) (api.Plan, error) {
	data, err := readInput(ctx, path, strict.MaxBytes)
	if err != nil {
		return api.Plan{}, err
	}
	written, faults := spec.Decode(data)
	if slices.ContainsFunc(faults, func(f strict.Fault) bool { return f.Field == "plan_version" }) {
		return api.Plan{}, fmt.Errorf("%s is a saved plan, not a spec; apply it with `zero apply --plan FILE`", inputName(path))
	}
	var plan api.Plan
	err = a.connectFor(written.Namespace, path)
	if err == nil {
		plan, err = client.Send[api.Plan](ctx, a.control, api.PlanWorkload.Endpoint, a.at(written.Name), bytes.NewReader(data))
	}
	if len(faults) > 0 && (err == nil || len(api.AsError(err).Details) < len(faults)) {
		err = api.InvalidDocument(faults)
	}
	return plan, inFile(err, path, data)
}

// connectFor connects, and makes a file's namespace the command's, unless --namespace names another.
func (a *app) connectFor(namespace, path string) error {
	if namespace != "" && a.givenNamespace != "" && namespace != a.givenNamespace {
		return fmt.Errorf("%s is for the namespace %q, and --namespace says %q; leave the flag out, or change the spec",
			inputName(path), namespace, a.givenNamespace)
	}
	a.givenNamespace = cmp.Or(namespace, a.givenNamespace)
	return a.connect()
}

func (p savedPlan) write(path string) error {
	text, err := json.Marshal(p, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o666)
}

// replan makes sure that a saved plan's changes, which were reviewed, are those that its spec would make,
// and brings its effect and fit up to date. The spec has its pins, so nothing is looked up again.
func (a *app) replan(ctx context.Context, saved *api.Plan, path string) error {
	fresh, err := client.Call(ctx, a.control, api.PlanWorkload, a.at(saved.Spec.Name), saved.Spec)
	if err != nil {
		strict.Under("spec", api.AsError(err).Details)
		return err
	}
	if fresh.ExpectedRevision != saved.ExpectedRevision || fresh.ExpectedSettingsVersion != saved.ExpectedSettingsVersion {
		return nil // applying it conflicts
	}
	if saved.RolledBackFrom != 0 || !slices.EqualFunc(saved.Changes, fresh.Changes, func(x, y api.Change) bool {
		return x.Field == y.Field && canonical(x.From) == canonical(y.From) && canonical(x.To) == canonical(y.To)
	}) {
		return fmt.Errorf("%s was edited: its spec does not make the changes that it lists, so nothing was changed; plan again",
			inputName(path))
	}
	for i := range fresh.Changes { // only the first plan knew what its author wrote
		fresh.Changes[i].Filled = saved.Changes[i].Filled
	}
	*saved = fresh
	return nil
}

func canonical(value jsontext.Value) string {
	return formatted(value, jsontext.ReorderRawObjects(true), jsontext.CanonicalizeRawFloats(true), jsontext.PreserveRawStrings(false))
}

func parsePlan(data []byte, path string) (api.Plan, error) {
	var header struct {
		PlanVersion int `json:"plan_version"`
	}
	var saved savedPlan
	text, err := strict.Text(data)
	switch {
	case err != nil || json.Unmarshal(text, &header) != nil || header.PlanVersion == 0:
		err = errors.New("is not a whole plan file; make one with `zero plan SPEC --out FILE`, or apply a spec without --plan")
	case header.PlanVersion != planVersion:
		err = fmt.Errorf("has plan_version %d, and this zero reads %d; plan again", header.PlanVersion, planVersion)
	case json.Unmarshal(text, &saved, json.RejectUnknownMembers(true)) != nil:
		err = errors.New("was edited, or saved by another release of Zero; plan again")
	default:
		return saved.Plan, nil
	}
	return api.Plan{}, fmt.Errorf("%s %w", inputName(path), err)
}
