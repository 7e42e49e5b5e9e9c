package e2b

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

const (
	maxRequestBytes = 1 << 20
	// maxMetadata leaves room for the bridge's own labels.
	maxMetadata    = api.MaxLabels - 2
	defaultSeconds = 15
)

func readBody(body io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(body, int64(limit)+1))
	switch {
	case err != nil:
		return nil, api.Errorf(api.Invalid, "the request's body is cut short: %v", err)
	case len(data) > limit:
		return nil, api.Errorf(api.TooLarge, "the request's body has over %d MiB", limit>>20)
	}
	return data, nil
}

func decode[Request any](data []byte) (request Request, _ error) {
	if len(data) == 0 {
		return request, nil
	}
	if err := json.Unmarshal(data, &request); err != nil {
		return request, api.Errorf(api.Invalid, "the request is not the JSON that this call takes: %.300v", err)
	}
	return request, nil
}

// refuseOthers refuses, by name, any member of an object that asks for something and is not among those that are served.
func refuseOthers(object []byte, prefix, advice string, served ...string) error {
	members, err := decode[map[string]jsontext.Value](object)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		value := strings.Join(strings.Fields(string(members[name])), "")
		if !slices.Contains(served, name) && !slices.Contains([]string{"null", "false", `""`, "[]", "{}"}, value) {
			return unserved(prefix+name, advice)
		}
	}
	return nil
}

func readRequest[Request any](r *http.Request, served ...string) (none Request, _ error) {
	body, err := readBody(r.Body, maxRequestBytes)
	if err != nil {
		return none, err
	}
	if err := refuseOthers(body, "", "", served...); err != nil {
		return none, err
	}
	return decode[Request](body)
}

// lifetime is a request's timeout, in seconds from now.
type lifetime struct {
	Timeout *uint32 `json:"timeout"`
}

// seconds is never 0, which to Zero means no end.
func (l lifetime) seconds() int {
	if l.Timeout == nil {
		return defaultSeconds
	}
	return max(int(*l.Timeout), 1)
}

func (l lifetime) endsAfter(other time.Time) bool {
	return time.Duration(l.seconds())*time.Second > time.Until(other)
}

type newSandbox struct {
	lifetime
	Template  string            `json:"templateID"`
	Metadata  map[string]string `json:"metadata"`
	Variables map[string]string `json:"envVars"`
	AutoPause bool              `json:"autoPause"`
	Internet  *bool             `json:"allow_internet_access"`
	Network   struct {
		AllowPublicTraffic *bool `json:"allowPublicTraffic"`
	} `json:"network"`
	AutoResume struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
}

func (n newSandbox) isPrivate() bool {
	return n.Network.AllowPublicTraffic != nil && !*n.Network.AllowPublicTraffic
}

// parseNewSandbox takes secure either way, since every sandbox has a token, and autoPauseMemory as pause takes memory.
func parseNewSandbox(body []byte) (newSandbox, error) {
	const byTemplate = "the pod.connects of its template say what a sandbox may reach"
	request, err := decode[newSandbox](body)
	if err != nil {
		return request, err
	}
	parts, err := decode[map[string]jsontext.Value](body)
	if err != nil {
		return request, err
	}
	if err := refuseOthers(body, "", "", "templateID", "timeout", "metadata", "envVars", "secure", "autoPause", "autoPauseMemory",
		"autoResume", "allow_internet_access", "network"); err != nil {
		return request, err
	}
	if err := refuseOthers(parts["network"], "network.", byTemplate, "allowPublicTraffic"); err != nil {
		return request, err
	}
	switch {
	case request.Internet != nil && !*request.Internet:
		return request, unserved("allow_internet_access: false", byTemplate)
	case request.AutoResume.Enabled:
		return request, unserved("autoResume", "connect to a paused sandbox to resume it")
	}
	return request, checkMetadata(request.Metadata)
}

func checkMetadata(metadata map[string]string) error {
	if len(metadata) > maxMetadata {
		return api.Errorf(api.Invalid, "metadata has %d entries at most", maxMetadata)
	}
	for _, name := range slices.Sorted(maps.Keys(metadata)) {
		if err := spec.CheckLabel(name, metadata[name]); err != nil {
			return api.Errorf(api.Invalid, "the metadata %.80q cannot be a label of the sandbox's unit: %v", name, err)
		}
		if strings.HasPrefix(name, ownLabels) {
			return api.Errorf(api.Invalid, "the metadata %.80q starts with %s, which zero e2b keeps for itself", name, ownLabels)
		}
	}
	return nil
}
