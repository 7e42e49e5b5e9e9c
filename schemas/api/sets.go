package api

import (
	"slices"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// The routes of sets of specs.
var (
	PlanSet  = route[Set, SetPlan]("planSet", post, "/v1/plan", 200, "Show what a set of specs would change.")
	ApplySet = route[SetApply, SetApplied]("applySet", post, "/v1/apply", 202, "Store a planned set of specs, all or none.")
)

// Set is specs that are planned as one, so they may refer to each other. One without a namespace is in the default one.
type Set struct {
	Specs []spec.Spec `json:"specs" jsonschema:"minItems=1,maxItems=1000"`
	// Prune names a namespace, whose workloads beyond these specs are deleted.
	Prune string `json:"prune,omitzero"`
}

// Check lists the faults of each spec, and the clashes between them.
func (s *Set) Check() []strict.Fault { return checkSpecs(s.Specs, SpecField) }

// SpecField is the field under which a fault of one of a set's specs is reported.
func SpecField(index int) string { return strict.Index("specs", index) }

// ApplyField is the same for one of a set's applies.
func ApplyField(index int) string { return strict.Index("applies", index) }

func checkSpecs(specs []spec.Spec, field func(int) string) (faults []strict.Fault) {
	for i, clashes := range spec.CheckSet(specs, field) {
		faults = append(faults, strict.Under(field(i), append(specs[i].Check(), clashes...))...)
	}
	return faults
}

// SetPlan is what applying a set would store and delete.
type SetPlan struct {
	// Plans has one for each spec, in their order.
	Plans []Plan `json:"plans"`
	// Prune is the set's.
	Prune string `json:"prune,omitzero"`
	// Deletions lists what that namespace has beyond the specs.
	Deletions []Deletion `json:"deletions"`
	// Fit says whether the nodes have room for all the pods together.
	Fit Fit `json:"fit"`
}

// Deletion is a workload that a plan prunes.
type Deletion struct {
	Delete
	ID   string    `json:"id"`
	Kind spec.Kind `json:"kind"`
	// Units counts its units, which are stopped.
	Units int `json:"units"`
	// Volumes names its volumes, which are kept.
	Volumes []string `json:"volumes"`
}

// Changes reports whether applying would do anything.
func (p *SetPlan) Changes() bool {
	return len(p.Deletions) > 0 || slices.ContainsFunc(p.Plans, func(plan Plan) bool { return plan.Effect.Changes() })
}

// Apply is the request that applies the plan.
func (p *SetPlan) Apply() (apply SetApply) {
	for i := range p.Plans {
		apply.Applies = append(apply.Applies, p.Plans[i].Apply())
	}
	for _, deletion := range p.Deletions {
		apply.Deletes = append(apply.Deletes, deletion.Delete)
	}
	return apply
}

// SetApply stores planned specs and deletes workloads in one transaction, unless someone else has changed any of them since.
type SetApply struct {
	Applies []Apply  `json:"applies" jsonschema:"minItems=1,maxItems=1000"`
	Deletes []Delete `json:"deletes,omitempty"`
}

// Check lists the faults of each spec, and the clashes between them.
func (a *SetApply) Check() (faults []strict.Fault) {
	specs := make([]spec.Spec, len(a.Applies))
	for i, apply := range a.Applies {
		specs[i] = apply.Spec
		if apply.RolledBackFrom != 0 {
			faults = append(faults, strict.Fault{Field: ApplyField(i) + ".rolled_back_from", Rule: "exclusive",
				Message: "a rollback is applied on its own; use the workload's route"})
		}
	}
	return append(faults, checkSpecs(specs, func(i int) string { return ApplyField(i) + ".spec" })...)
}

// Delete names a workload as it was when a plan pruned it.
type Delete struct {
	Namespace               string `json:"namespace"`
	Name                    string `json:"name"`
	ExpectedRevision        int    `json:"expected_revision"`
	ExpectedSettingsVersion int    `json:"expected_settings_version"`
}

// SetApplied says what is now stored.
type SetApplied struct {
	// Applied has one for each apply, in their order.
	Applied []Applied `json:"applied"`
}
