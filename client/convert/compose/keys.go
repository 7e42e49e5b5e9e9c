package compose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/zero/zero/schemas/strict"
)

// checkKeys holds every key in use against the rules, and refuses one that has none.
func (c *converter) checkKeys() {
	rules, used := keyRules(), c.project.WithoutUnnecessaryResources()
	inUse := map[string][]string{
		"services": used.ServiceNames(), "networks": used.NetworkNames(), "volumes": used.VolumeNames(),
		"secrets": used.SecretNames(), "configs": used.ConfigNames(),
	}
	for _, section := range sortedKeys(c.model) {
		names, listed := inUse[section]
		entries, _ := c.model[section].(map[string]any)
		if !listed {
			c.checkKey(rules, section, section, c.model[section])
			continue
		}
		for _, name := range sortedKeys(entries) {
			if key := strict.Key(section, name); slices.Contains(names, name) {
				c.checkKey(rules, section+".*", key, entries[name])
			} else if section != "services" {
				c.note(key, "is left out, since no service uses it")
			}
		}
	}
}

// checkKey takes a key in two forms: as the rules have it, and as the user would look for it.
func (c *converter) checkKey(rules ruleSet, pattern, key string, value any) {
	members, isMap := value.(map[string]any)
	items, isList := value.([]any)
	isExtension := strings.HasPrefix(pattern[strings.LastIndex(pattern, ".")+1:], "x-")
	if isExtension || value == nil || value == "" || isMap && len(members) == 0 || isList && len(items) == 0 {
		return
	}
	if rule, found := rules[pattern]; found {
		c.applyRule(rule, key, value)
		return
	}
	if !rules.hasUnder(pattern) {
		c.refuse(key, "is a key that this release of Zero does not know; remove it")
		return
	}
	if !isMap && !isList { // the short form of a list
		c.checkKey(rules, pattern+".[]", key, value)
	}
	for i, item := range items {
		c.checkKey(rules, pattern+".[]", strict.Index(key, i), item)
	}
	for _, name := range sortedKeys(members) {
		next := pattern + "." + name
		if !rules.covers(next) && rules.covers(pattern+".*") {
			next = pattern + ".*"
		}
		c.checkKey(rules, next, strict.Key(key, name), members[name])
	}
}

func (c *converter) applyRule(rule rule, key string, value any) {
	text := strings.TrimPrefix(strings.ToLower(fmt.Sprint(value)), "cap_")
	switch {
	case rule.refusal != "" && !slices.Contains(rule.accepted, text):
		c.Refusals.Add(key, rule.refusal)
	case rule.note != "" && text != "false":
		c.Notes.Add(key, "has no effect here: "+rule.note)
	}
}

// writtenSource gives the source of a service's mount before it was made absolute.
func (c *converter) writtenSource(s *service, index int) string {
	services, _ := c.model["services"].(map[string]any)
	config, _ := services[s.Name].(map[string]any)
	if mounts, _ := config["volumes"].([]any); index < len(mounts) {
		mount, _ := mounts[index].(map[string]any)
		if source, ok := mount["source"].(string); ok {
			return source
		}
	}
	return s.Volumes[index].Source
}
