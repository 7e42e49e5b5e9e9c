package server

import (
	"strings"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

func (c call) withETag(shown api.Unit) api.Unit {
	c.w.Header().Set("ETag", `"`+shown.Version+`"`)
	return shown
}

// checkIfMatch refuses a call whose If-Match header does not name the unit's version. The quotes may be left out.
// An empty header matches nothing, so that a script's empty variable does not make a change unconditional.
func (c call) checkIfMatch(u *state.Unit) error {
	given := c.Header.Values(api.IfMatchHeader)
	if len(given) == 0 {
		return nil
	}
	version := u.Version()
	for tag := range strings.SplitSeq(strings.Join(given, ","), ",") {
		tag = strings.TrimSpace(tag)
		if tag == "*" || strings.Trim(tag, `"`) == version {
			return nil
		}
	}
	return api.Errorf(api.Changed, "the unit %s does not have the version that %s names; read it, and decide again",
		u.Key, api.IfMatchHeader)
}
