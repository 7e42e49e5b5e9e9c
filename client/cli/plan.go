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
	"github.com/zero/zero/client/specfile"
	"github.com/zero/zero/client/wording"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

const (
	planVersion = 1
	// maxPlanBytes has room for a spec, and for both sides of a change to all of it.
	maxPlanBytes = 4 * strict.MaxBytes
)

// planHeader starts a saved plan.
type planHeader struct {
	PlanVersion int            `json:"plan_version"`
	Cluster     plannedCluster `json:"cluster,omitzero"`
}

// plannedCluster is the cluster that a plan is about. Plans of the first release name none.
type plannedCluster struct {
	Name string `json:"name"`
	CA   string `json:"ca_sha256"`
}

// savedPlan is what plan --out writes and plan --json prints.
type savedPlan struct {
	planHeader
	api.Plan
}

func (a *app) planHeader() planHeader {
	return planHeader{planVersion, plannedCluster{a.config.label(), a.config.fingerprint()}}
}

func (a *app) showCluster(s *screen) { s.say(bold, "Cluster: %s", a.config.label()) }

// checkCluster refuses a plan that was reviewed for another cluster.
func (a *app) checkCluster(planned plannedCluster, path string) error {
	if err := a.connect(); err != nil || planned.CA == "" || planned.CA == a.config.fingerprint() {
		return err
	}
	return fmt.Errorf("%s is a plan for the cluster %q, and this is another, %s, so nothing was changed; choose that one, or plan again",
		inputName(path), planned.Name, a.config.label())
}

func (a *app) plan() *cobra.Command {
	var out, planPath string
	var exitCode, prune bool
	cmd := a.offline(&cobra.Command{
		Use:   "plan PATH...",
		Short: "Show what applying specs would change",
		Long: `Show what applying specs would change: every field with its default written in, the image
digests and secret versions that it pins, the effect, and whether the pods fit. It changes nothing.
A PATH is a file of JSON or YAML, a folder of those, or - for standard input.
With --plan, show what a saved plan would do now, such as one that somebody else asks you to apply.`,
		Example: `  zero plan web.json
  zero plan web.yaml --out web.plan --exit-code
  zero plan shop/ --prune
  zero plan --plan web.plan`,
		Args:              specsOrPlan(&planPath, &prune),
		ValidArgsFunction: completeFile,
	}, func(ctx context.Context, args []string) (err error) {
		var changes bool
		if planPath != "" {
			changes, err = a.printSaved(ctx, planPath, out)
		} else {
			changes, err = a.printFiles(ctx, args, prune, out)
		}
		if err == nil && exitCode && changes {
			return exitStatus(exitChanges)
		}
		return err
	})
	pruneFlag(cmd, &prune)
	accept(cmd, configFlag, namespaceFlag)
	cmd.Flags().StringVar(&out, "out", "", "save the plan to `FILE`, for apply --plan")
	cmd.Flags().StringVar(&planPath, "plan", "", "show the plan that plan --out saved to `FILE`")
	cmd.Flags().BoolVar(&exitCode, "exit-code", false, "exit with 2 if anything would change")
	return cmd
}

// specsOrPlan checks the arguments of a verb that takes specs, or else --plan.
func specsOrPlan(planPath *string, prune *bool) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case *planPath == "":
			return argumentsOfUse(cmd, args)
		case len(args) > 0:
			return usageError(cmd, "name a spec or --plan, not both")
		case *prune:
			return usageError(cmd, "a saved plan says what it deletes; give --prune to zero plan, with the specs")
		}
		return nil
	}
}

func (a *app) printFiles(ctx context.Context, paths []string, prune bool, out string) (changes bool, _ error) {
	set, err := readSpecs(ctx, paths)
	if err != nil {
		return false, err
	}
	for _, d := range set.Documents {
		if sameFile(d.Path, out) || slices.ContainsFunc(d.TextFiles, func(path string) bool { return sameFile(path, out) }) {
			return false, errors.New("--out names the spec itself or a file that it mounts, which would be lost; name another file")
		}
	}
	if set.Single && !prune {
		plan, err := a.planFile(ctx, set.Documents[0])
		if err != nil {
			return false, err
		}
		return a.printPlan(&plan, out)
	}
	plan, err := a.planSet(ctx, set, prune)
	if err != nil {
		return false, err
	}
	return a.printSetPlan(&plan, out)
}

func (a *app) printSaved(ctx context.Context, path, out string) (changes bool, _ error) {
	saved, err := a.loadPlan(ctx, path)
	switch {
	case err != nil:
		return false, err
	case saved.set != nil:
		return a.printSetPlan(saved.set, out)
	case saved.stale:
		return false, errStale(saved.one)
	}
	return a.printPlan(saved.one, out)
}

func (a *app) printPlan(plan *api.Plan, out string) (changes bool, _ error) {
	return plan.Effect.Changes(), printAndSave(a, savedPlan{a.planHeader(), *plan}, out, func() { wording.Plan(a.out, plan) })
}

func (a *app) printSetPlan(plan *api.SetPlan, out string) (changes bool, _ error) {
	return plan.Changes(), printAndSave(a, savedSet{a.planHeader(), *plan}, out, func() { showSet(a.out, plan) })
}

// printAndSave prints a plan, as JSON or by a function, and saves it where --out says.
func printAndSave[T savedPlan | savedSet](a *app, saved T, out string, show func()) error {
	if a.json || out == standardInput {
		a.out.document(saved)
	} else {
		a.showCluster(a.out)
		show()
	}
	if out == "" || out == standardInput {
		return nil
	}
	text, err := json.Marshal(saved, json.Deterministic(true), jsontext.WithIndent("  "))
	if err == nil {
		err = os.WriteFile(out, append(text, '\n'), 0o666)
	}
	if err != nil {
		return fmt.Errorf("the plan was not saved: %w", err)
	}
	a.note(plain, "Saved. `zero apply --plan %s` applies exactly this.", out)
	return nil
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// planFile has control plan a spec. Control sees the file as it was saved, and so lists the faults
// that it alone can find along with the others. Without control, the others are still listed.
func (a *app) planFile(ctx context.Context, d *specfile.Document) (plan api.Plan, _ error) {
	err := a.connectFor(d.Spec.Namespace, d.Path)
	if err == nil && d.JSON != nil {
		plan, err = client.Send[api.Plan](ctx, a.control, api.PlanWorkload.Endpoint, a.at(d.Spec.Name), bytes.NewReader(d.JSON))
	}
	if len(d.Faults) > 0 && (err == nil || len(api.AsError(err).Details) < len(d.Faults)) {
		err = api.InvalidDocument(d.Faults)
	}
	return plan, inFile(err, d.Source)
}

// connectFor connects, and makes a file's namespace the command's, unless --namespace names another.
func (a *app) connectFor(namespace, path string) error {
	if err := a.checkNamespace(namespace, inputName(path)); err != nil {
		return err
	}
	a.givenNamespace = cmp.Or(namespace, a.givenNamespace)
	return a.connect()
}

// loadedPlan is a plan file that control has planned again. It has one workload's plan, or a set's.
type loadedPlan struct {
	one    *api.Plan
	set    *api.SetPlan
	source specfile.Source
	// stale is set if the one workload has changed since. Its plan is then as it was saved, and applying it conflicts.
	stale bool
}

func (a *app) loadPlan(ctx context.Context, path string) (loadedPlan, error) {
	data, err := readInput(ctx, path, maxPlanBytes)
	if err != nil {
		return loadedPlan{}, err
	}
	header, one, set, err := parsePlan(data, path)
	if err != nil {
		return loadedPlan{}, err
	}
	if err := a.checkCluster(header.Cluster, path); err != nil {
		return loadedPlan{}, err
	}
	loaded := loadedPlan{one: one, set: set, source: specfile.JSONSource(path, data)}
	if set != nil {
		return loaded, inFile(a.replanSet(ctx, set, path), loaded.source)
	}
	if err := a.connectFor(one.Spec.Namespace, path); err != nil {
		return loadedPlan{}, err
	}
	loaded.stale, err = a.replan(ctx, one, path)
	return loaded, inFile(err, loaded.source)
}

// replan makes sure that a saved plan's changes, which were reviewed, are those that its spec would make,
// and brings its effect and fit up to date. The spec has its pins, so nothing is looked up again.
func (a *app) replan(ctx context.Context, saved *api.Plan, path string) (stale bool, _ error) {
	fresh, err := client.Call(ctx, a.control, api.PlanWorkload, a.at(saved.Spec.Name), saved.Spec)
	if err != nil {
		strict.Under("spec", api.AsError(err).Details)
		return false, err
	}
	if isStale(saved, &fresh) {
		return true, nil
	}
	return false, refresh(saved, fresh, path)
}

func errStale(saved *api.Plan) error {
	return api.Errorf(api.Conflict, "%s has changed since the plan, so nothing was changed; plan again", saved.Spec.Name)
}

func isStale(saved, fresh *api.Plan) bool {
	return fresh.ExpectedRevision != saved.ExpectedRevision || fresh.ExpectedSettingsVersion != saved.ExpectedSettingsVersion
}

// refresh puts a fresh plan in place of a saved one that has the same changes.
func refresh(saved *api.Plan, fresh api.Plan, path string) error {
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
	return wording.FormatJSON(value, jsontext.ReorderRawObjects(true), jsontext.CanonicalizeRawFloats(true),
		jsontext.PreserveRawStrings(false))
}

// parsePlan gives the plan of one workload, or else that of a set.
func parsePlan(data []byte, path string) (planHeader, *api.Plan, *api.SetPlan, error) {
	var header struct {
		planHeader
		Plans jsontext.Value `json:"plans"`
	}
	var one savedPlan
	var set savedSet
	text, err := strict.Text(data)
	switch {
	case err != nil || json.Unmarshal(text, &header) != nil || header.PlanVersion == 0:
		err = errors.New("is not a whole plan file; make one with `zero plan SPEC --out FILE`, or apply a spec without --plan")
	case header.PlanVersion != planVersion:
		err = fmt.Errorf("has plan_version %d, and this zero reads %d; plan again", header.PlanVersion, planVersion)
	case header.Plans == nil && json.Unmarshal(text, &one, json.RejectUnknownMembers(true)) == nil:
		return header.planHeader, &one.Plan, nil, nil
	case json.Unmarshal(text, &set, json.RejectUnknownMembers(true)) == nil:
		return header.planHeader, nil, &set.SetPlan, nil
	default:
		err = errors.New("was edited, or saved by another release of Zero; plan again")
	}
	return planHeader{}, nil, nil, fmt.Errorf("%s %w", inputName(path), err)
}
