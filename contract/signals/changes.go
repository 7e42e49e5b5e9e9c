package signals

import (
	"errors"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

const (
	maxChangeIDBytes = 64
	// maxChangeBytes bounds the body of labels and counters. Only the socket takes so much, since only there can it be made to wait.
	maxChangeBytes = 96 << 10
	// surchargeBytes is how much of a pod's state makes each of its signals count once more. A value counts valueBytes beyond its text.
	surchargeBytes = 16 << 10
	valueBytes     = 16
)

func maxBodyBytes(signal unit.Signal) int {
	if isChange(signal) {
		return maxChangeBytes
	}
	return MaxBytes
}

// surcharge is how many further signals each one counts as. However small a signal is, the whole state is journalled, checked,
// written and answered for it, and the pod decides how large its lists are.
func surcharge(state *unit.SignalResponse) int {
	size := unit.TextBytes(state.Unit.Annotations)
	if counters := state.Counters; counters != nil {
		size += counters.ListBytes()
		for _, list := range counters.Lists {
			size += valueBytes * len(list.Values)
		}
		for _, caller := range counters.Callers {
			size += caller.Bytes()
		}
	}
	return size / surchargeBytes
}

// isChange reports whether a signal changes what the pod publishes.
func isChange(signal unit.Signal) bool { return signal == unit.SetLabels || signal == unit.SetCounters }

// parseChange refuses unknown fields, since a misspelt one would silently change nothing.
func parseChange(signal unit.Signal, data []byte) (unit.SignalRequest, error) {
	request := unit.SignalRequest{Signal: signal}
	text, err := strict.Text(data)
	example := `{"labels": {"map": "dust", "mode": null}, "annotations": {"note": "text"}}`
	switch {
	case err != nil:
	case signal == unit.SetLabels:
		err = json.Unmarshal(text, &request.Labels, json.RejectUnknownMembers(true))
	default:
		err = json.Unmarshal(text, &request.Counters, json.RejectUnknownMembers(true))
	}
	if signal == unit.SetCounters {
		example = `{"counters": {"players": {"add": -1}}, "lists": {"names": {"remove": ["ada"]}}}`
	}
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok && wrong.JSONPointer != "" {
		return request, api.Errorf(api.Invalid, "%.200q is not a field, or has the wrong type; %s takes an object such as %s",
			wrong.JSONPointer, signal, example)
	}
	if err != nil {
		return request, api.Errorf(api.Invalid, "%s takes a JSON object such as %s", signal, example)
	}
	if len(request.Counters.ID) > maxChangeIDBytes {
		return request, api.Errorf(api.Invalid, "a change's id has %d bytes at most", maxChangeIDBytes)
	}
	return request, nil
}

// isSafeToRepeat reports whether a change may come by file, since a file can be read twice.
func isSafeToRepeat(change unit.CountersChange) bool {
	relative := false
	for _, counter := range change.Counters {
		relative = relative || counter.Add != 0
	}
	for _, list := range change.Lists {
		relative = relative || len(list.Add)+len(list.Remove) > 0
	}
	return !relative || change.ID != ""
}
