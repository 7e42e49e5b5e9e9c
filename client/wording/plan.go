package wording

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

const (
	// planWidth is the column at which a plan's lists of fields go on in the next line.
	planWidth = 100
	// removedFields is how many fields of a removed item are shown, which is enough to know it by.
	removedFields = 3
)

// Plan shows one workload's plan: the effect, then what its author changed, then what planning filled in.
func Plan(s Writer, plan *api.Plan) {
	against := fmt.Sprintf("against revision %d, settings version %d", plan.ExpectedRevision, plan.ExpectedSettingsVersion)
	if plan.ExpectedRevision == 0 {
		against = "a new " + KindName(plan.Spec.Kind)
	} else if plan.RolledBackFrom != 0 {
		against = fmt.Sprintf("back to the content of revision %d, %s", plan.RolledBackFrom, against)
	}
	s.Say(Heading, "Plan for %s/%s: %s", plan.Spec.Namespace, plan.Spec.Name, against)
	s.Say(Heading, "Effect:  %s", plan.Effect.Summary)
	Fit(s, plan.Fit)
	showPlannedCertificates(s, plan.Certificates)
	for _, privilege := range plan.NeedsAdmin {
		s.Say(Warning, "Needs an admin: %s", privilege)
	}
	for _, warning := range plan.Warnings {
		s.Say(Warning, "Warning: %s", warning)
	}

	var shown, defaults []api.Change
	for _, change := range plan.Changes {
		switch {
		case isShownElsewhere(change):
		case change.Filled && change.From == nil:
			defaults = append(defaults, change)
		default:
			shown = append(shown, change)
		}
	}
	if len(shown) > 0 {
		s.Say(Plain, "")
		Changes(s, shown)
	}
	s.Say(Plain, "")
	showPins(s, &plan.Spec.Pod)
	showDefaults(s, defaults)
}

// Fit says whether a plan's pods fit.
func Fit(s Writer, fit api.Fit) {
	if fit.Fits {
		s.Say(Plain, "Fit:     %s", Joined(": ", "the pods fit", fit.Reason))
	} else {
		s.Say(Bad, "Fit:     %s", Joined(": ", "the pods do not fit", fit.Reason))
	}
}

// KindName gives a kind as words.
func KindName(kind spec.Kind) string { return strings.ReplaceAll(string(kind), "_", " ") }

// isShownElsewhere reports whether the plan's first line or its pins say what a change does.
func isShownElsewhere(change api.Change) bool {
	if change.ItemField == "resolved.image" || change.From == nil && change.Filled && isPin(change) {
		return true
	}
	return slices.Contains([]string{"spec_version", "namespace", "name", "kind"}, change.Field)
}

// isPin reports whether a field that planning has filled in is an image's digest or a secret's version.
func isPin(change api.Change) bool {
	return change.ItemField == "resolved.digest" || strings.HasSuffix(change.Field, ".version")
}

// Changes says what differs, with each item that is added or removed as a whole in one place.
func Changes(s Writer, changes []api.Change) {
	type wholeItem struct {
		name    string
		removed bool
	}
	unshown, lastRemoved := map[wholeItem][]api.Change{}, ""
	for _, change := range changes {
		if item := (wholeItem{change.Item, change.To == nil}); change.WholeItem {
			unshown[item] = append(unshown[item], change)
		}
	}
	for _, change := range changes {
		switch item := (wholeItem{change.Item, change.To == nil}); {
		case !change.WholeItem:
			Change(s, change)
		case item.removed && strings.HasPrefix(item.name, lastRemoved+"."): // a mount goes with its container
		case unshown[item] != nil:
			showItem(s, unshown[item])
			delete(unshown, item)
			if item.removed {
				lastRemoved = item.name
			}
		}
	}
}

// showItem shows a container, port or the like that is added or removed, in one line if it can.
func showItem(s Writer, fields []api.Change) {
	item, removed := fields[0].Item, fields[0].To == nil
	fields = slices.DeleteFunc(fields, func(field api.Change) bool {
		return (field.ItemField == "name" || field.ItemField == "path") && strings.HasSuffix(item, "["+unquoted(valueOf(field))+"]")
	})
	pairs := Each(fields, func(field api.Change) string { return field.ItemField + "=" + oneLine(valueOf(field)) })
	if removed {
		if len(pairs) > removedFields {
			pairs = append(pairs[:removedFields], "...")
		}
		s.Say(Bad, "- %s", Joined(": ", item, strings.Join(pairs, " ")))
		return
	}
	if line := Joined(": ", "+ "+item, strings.Join(pairs, " ")); len(line) <= planWidth {
		s.Say(Good, "%s", line)
		return
	}
	s.Say(Good, "+ %s:", item)
	for _, field := range fields {
		showValue(s, Good, "    "+field.ItemField, "+", field.To)
	}
}

func valueOf(change api.Change) jsontext.Value {
	if change.To == nil {
		return change.From
	}
	return change.To
}

// showDefaults lists the values that planning has added, by the item or the part of the spec that they belong to.
func showDefaults(s Writer, defaults []api.Change) {
	if len(defaults) == 0 {
		return
	}
	var groups []string
	pairs := map[string][]string{}
	for _, change := range defaults {
		group, field := change.Item, change.ItemField
		if rest, ofImage := strings.CutPrefix(field, "resolved."); ofImage {
			group, field = group+", from its image", rest
		} else if group == "" {
			group, field, _ = strings.Cut(change.Field, ".")
		}
		if field == "" {
			group, field = "", group
		}
		if pairs[group] == nil {
			groups = append(groups, group)
		}
		pairs[group] = append(pairs[group], field+"="+oneLine(change.To))
	}
	s.Say(Plain, "Defaults:")
	for _, group := range groups {
		line := " "
		if group != "" {
			line = "  " + group + ":"
		}
		for i, pair := range pairs[group] {
			if i > 0 && len(line)+1+len(pair) > planWidth {
				s.Say(Faint, "%s", line)
				line = "     "
			}
			line += " " + pair
		}
		s.Say(Faint, "%s", line)
	}
}

// showPins lists each image's digest and each secret's version once, changed or not.
func showPins(s Writer, pod *spec.Pod) {
	images := map[string]bool{}
	for _, container := range pod.Containers {
		if container.Resolved != nil {
			images[container.Image+" is "+container.Resolved.Digest] = true
		}
	}
	for _, image := range slices.Sorted(maps.Keys(images)) {
		s.Say(Plain, "Image:   %s", image)
	}
	for _, pin := range pod.Pins() {
		if pin.Version != 0 {
			s.Say(Plain, "Secret:  %s is version %d", pin.Secret, pin.Version)
		}
	}
}
