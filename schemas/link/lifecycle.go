package link

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/unit"
)

// LifecycleSpec is what control asks of a pod under the unit contract.
type LifecycleSpec struct {
	// Claim is an allocation for the agent to accept or reject, once for each generation.
	// An assignment that has Stop and no Claim revokes one that was accepted.
	Claim *Claim `json:"claim,omitzero"`
	// Joins are further callers of the Claim, in the order of their numbers. The agent accepts or rejects each once.
	Joins []Joiner `json:"joins,omitempty"`
	// DrainSeconds bounds how long a stop waits for a protected unit. A later, shorter one brings the deadline forward.
	DrainSeconds int `json:"drain_seconds,omitzero"`
	// IdleSeconds, unless 0, is how long the unit may be idle before it stops.
	IdleSeconds int `json:"idle_seconds,omitzero"`
	// IdleWhenUnused has the idle clock run whenever the unit is not busy, and has no command, connection or request.
	IdleWhenUnused bool `json:"idle_when_unused,omitzero"`
	// Expiry is when the pod stops even if it is protected.
	Expiry Expiry `json:"expiry,omitzero"`
	// Wakes counts requests to start the unit while it had this pod. Each restarts the idle clock.
	Wakes int `json:"wakes,omitzero"`
	// AckedEvent is the number of the pod's last event that control has stored.
	AckedEvent int `json:"noted,omitzero"`
	// Principal never reaches a node's journal.
	Principal *Principal `json:"principal,omitzero"`
}

// Expiry is the end of a unit's time to live.
type Expiry struct {
	// At is by control's clock, so it serves the node only to tell one expiry from the next. It is zero if there is none.
	At time.Time `json:"at"`
	// LeftMillis is how far off that was when control sent it.
	LeftMillis int64 `json:"left_millis"`
}

// Claim is an allocation, with the labels and user data that replace the unit's own while it lasts.
type Claim struct {
	unit.Allocation
	TTLSeconds int               `json:"ttl_seconds,omitzero"`
	Labels     map[string]string `json:"labels,omitempty"`
	UserData   jsontext.Value    `json:"user_data,omitzero"`
	// Take is what its first caller takes.
	Take unit.Take `json:"take,omitempty"`
}

// Joinable reports whether further callers may take from the unit, since no caller has asked for the whole of it.
func (c *Claim) Joinable() bool { return len(c.Take) > 0 || c.Self }

// Joiner is a further caller of an allocation.
type Joiner struct {
	// Number rises with each join of the unit.
	Number int `json:"number"`
	// Generation is the allocation's.
	Generation int       `json:"generation"`
	CallerID   string    `json:"caller_id"`
	At         time.Time `json:"at"`
	// Take is empty once control has cancelled the join. The agent then only answers it.
	Take       unit.Take      `json:"take,omitempty"`
	TTLSeconds int            `json:"ttl_seconds,omitzero"`
	UserData   jsontext.Value `json:"user_data,omitzero"`
}

// LifecycleStatus is what the agent reports of a pod under the unit contract.
type LifecycleStatus struct {
	// NotAccepting means that the pod has said that it is not accepting.
	NotAccepting bool `json:"refusing,omitzero"`
	Busy         bool `json:"busy,omitzero"`
	// Allocating means that the pod asks for an allocation of its own. It is Busy meanwhile.
	Allocating bool `json:"allocating,omitzero"`
	// Answered is the last generation of allocation that the agent has accepted or rejected, and Taken the last that it accepted.
	Answered int `json:"answered,omitzero"`
	Taken    int `json:"taken,omitzero"`
	// JoinsAnswered is the number of the last join that the agent has accepted or rejected. JoinsRefused lists those that it has
	// rejected, for as long as the assignment has them.
	JoinsAnswered int   `json:"joins_answered,omitzero"`
	JoinsRefused  []int `json:"joins_refused,omitempty"`
	// Published counts every claim and join that is answered here. It is nil if it is as in the session's last report of the pod.
	Published *unit.Published `json:"published,omitzero"`
	// Claim is the pod's present allocation. Only a session's first report has it, in case control's store was restored without it.
	Claim *Claim `json:"claim,omitzero"`
	// Draining is the reason in state.json, and stays after the pod has ended.
	Draining string    `json:"draining,omitzero"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Wakes is the last LifecycleSpec.Wakes that arrived before the pod began to stop by itself.
	Wakes int `json:"wakes,omitzero"`
	// Events are those after AckedEvent, oldest first.
	Events []Event `json:"events,omitempty"`
}

// Event is something that has happened to a pod. Its node repeats it until control has stored it.
type Event struct {
	// Number counts the pod's events from 1.
	Number int            `json:"number"`
	Type   unit.EventType `json:"type"`
	Time   time.Time      `json:"time"`
	Data   unit.EventData `json:"data,omitzero"`
}

// Principal lets a node make one pod's tokens, so that rotating them costs control nothing.
type Principal struct {
	Key []byte `json:"key"`
	// LifetimeSeconds is how long each token lasts.
	LifetimeSeconds int `json:"life_seconds"`
}

// PodTokenPrefix starts every token of a pod.
const PodTokenPrefix = "zero-pod-1."

// PodToken is what a pod's token says.
type PodToken struct {
	Node, Pod string
	ExpiresAt time.Time
}

// Sign gives the token as one word.
func (t PodToken) Sign(key []byte) string {
	payload := fmt.Sprintf("%s%s.%s.%d.", PodTokenPrefix, t.Node, t.Pod, t.ExpiresAt.Unix())
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(payload))
	return payload + hex.EncodeToString(mac.Sum(nil))
}

// VerifyPodToken reads a token, and reports whether its pod's key has signed it.
func VerifyPodToken(text string, keyOf func(pod string) []byte) (PodToken, bool) {
	parts := strings.SplitN(strings.TrimPrefix(text, PodTokenPrefix), ".", 4)
	if len(parts) != 4 {
		return PodToken{}, false
	}
	expiry, _ := strconv.ParseInt(parts[2], 10, 64)
	token := PodToken{Node: parts[0], Pod: parts[1], ExpiresAt: time.Unix(expiry, 0)}
	return token, hmac.Equal([]byte(text), []byte(token.Sign(keyOf(token.Pod))))
}
