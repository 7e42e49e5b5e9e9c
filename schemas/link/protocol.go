package link

import (
	"fmt"
	"net/url"
	"strconv"

	"github.com/zero/zero/schemas/api"
)

// Each end passes over the fields that it does not know. So a release raises Protocol when it adds one
// that the other end must act on, and OldestProtocol when it cannot work without one. A release speaks the
// protocol of the one before it.
const (
	Protocol       = 2
	OldestProtocol = 1
)

// ProtocolEndingFlows is the first whose agents end every open flow that a new policy or service no longer allows.
const ProtocolEndingFlows = 2

// ProtocolOverrides is the first whose agents act on an assignment's override.
const ProtocolOverrides = 2

// ProtocolKeepingLogs is the first whose agents keep the logs of withdrawn pods, and answer a WorkloadLogsCall.
const ProtocolKeepingLogs = 2

// ProtocolDebug is the first whose agents serve a DebugCall.
const ProtocolDebug = 2

// ProtocolAnyPort is the first whose agents know AnyPort and a policy's aliases.
const ProtocolAnyPort = 2

// ProtocolCertificates is the first whose agents serve host names, and so need certificates and challenges.
const ProtocolCertificates = 2

// ProtocolSandboxes is the first whose agents act on a unit's values, its expiry and its use, and on egress by name.
const ProtocolSandboxes = 2

// Release is a release of Zero, with the protocols that it speaks.
type Release struct {
	Version        string
	Oldest, Newest int
}

// ThisRelease gives this program's protocols.
func ThisRelease(version string) Release { return Release{version, OldestProtocol, Protocol} }

// Query is how an agent names its release when it joins or opens a session. This form never changes.
func (r Release) Query() url.Values {
	return url.Values{"version": {r.Version}, "oldest": {strconv.Itoa(r.Oldest)}, "newest": {strconv.Itoa(r.Newest)}}
}

// ReleaseOf is the inverse of Query. An agent that names no protocol speaks the first.
func ReleaseOf(query url.Values) Release {
	oldest, _ := strconv.Atoi(query.Get("oldest"))
	newest, _ := strconv.Atoi(query.Get("newest"))
	return Release{query.Get("version"), max(oldest, 1), max(newest, 1)}
}

// Admits says why control cannot work with an agent, if the two share no protocol.
func (r Release) Admits(agent Release) error {
	who := fmt.Sprintf("the agent (%.40q, protocol %d)", agent.Version, agent.Newest)
	switch control := fmt.Sprintf("control (%q, protocol %d)", r.Version, r.Newest); {
	case agent.Newest < r.Oldest:
		return api.Errorf(api.Conflict, "%s is too old for %s: upgrade Zero on the node; its pods run on meanwhile", who, control)
	case agent.Oldest > r.Newest:
		return api.Errorf(api.Conflict,
			"%s is too new for %s: upgrade control first, or put the earlier Zero back on the node; its pods run on meanwhile",
			who, control)
	}
	return nil
}
