package images

import (
	"cmp"
	"io"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

const (
	maxDocumentBytes = 4 << 20
	maxIndexEntries  = 256
	maxIndexDepth    = 3
)

var errTooDeep = malformed("its indexes are nested more than %d deep", maxIndexDepth)

func malformed(format string, args ...any) error { return api.Errorf(api.Invalid, format, args...) }

// readDocument reads a manifest, an index or a configuration, and holds it to its digest if it has one.
func readDocument(r io.Reader, id digest.Digest) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxDocumentBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxDocumentBytes:
		return nil, malformed("a manifest or configuration is larger than %d MiB", maxDocumentBytes>>20)
	case id != "" && id.Algorithm().FromBytes(data) != id:
		return nil, malformed("the content of %s does not match its digest", id)
	}
	return data, nil
}

// decode is as lenient as containerd, so that both see the same image.
func decode[T any](what string, data []byte) (value T, err error) {
	err = json.Unmarshal(data, &value, json.MatchCaseInsensitiveNames(true), jsontext.AllowDuplicateNames(true),
		jsontext.AllowInvalidUTF8(true))
	if err != nil {
		err = malformed("%s is malformed: %v", what, err)
	}
	return value, err
}

// A manifest is one image, or an index of several.
type manifest struct {
	SchemaVersion int                  `json:"schemaVersion"`
	MediaType     string               `json:"mediaType"`
	Manifests     []ocispec.Descriptor `json:"manifests,omitzero"`
	Config        *ocispec.Descriptor  `json:"config,omitzero"`
	Layers        []ocispec.Descriptor `json:"layers"`
}

func parseManifest(data []byte) (manifest, error) {
	doc, err := decode[manifest]("a manifest", data)
	switch {
	case err != nil:
		return doc, err
	case doc.SchemaVersion != 2:
		return doc, malformed("a manifest has schema version %d, and Zero reads version 2: build the image again with a current tool",
			doc.SchemaVersion)
	case len(doc.Manifests) > maxIndexEntries:
		return doc, malformed("an index has more than %d entries", maxIndexEntries)
	case doc.Config == nil:
		doc.MediaType = cmp.Or(doc.MediaType, ocispec.MediaTypeImageIndex)
	default:
		doc.MediaType = cmp.Or(doc.MediaType, ocispec.MediaTypeImageManifest)
	}
	return doc, nil
}

func (m manifest) blobs() []ocispec.Descriptor {
	if m.Config == nil {
		return nil
	}
	return append([]ocispec.Descriptor{*m.Config}, m.Layers...)
}

// config is what Zero needs of an image's configuration.
type config struct {
	OS           string         `json:"os"`
	Architecture string         `json:"architecture"`
	Variant      string         `json:"variant"`
	Config       processConfig  `json:"config"`
	RootFS       ocispec.RootFS `json:"rootfs"`
}

// processConfig is the OCI's part of a configuration, with two of Docker's additions.
type processConfig struct {
	ocispec.ImageConfig
	// These are decoded apart, since containerd runs an image in which they are malformed.
	Healthcheck, Shell jsontext.Value
}

// stopSignal takes the forms that Docker does: SIGQUIT, quit, 3 and RTMAX-1.
func stopSignal(written string) (string, error) {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(cmp.Or(written, "TERM")), "SIG")
	number, err := strconv.Atoi(written)
	if err != nil {
		number = spec.SignalNumber(cmp.Or(signalAliases[name], name))
	}
	if offset, ok := strings.CutPrefix(name, "SIGRTMAX"); ok {
		if below, err := strconv.Atoi(cmp.Or(offset, "0")); err == nil && below >= -30 {
			number = 64 + below
		}
	}
	name = spec.SignalName(number)
	if name == "" {
		return "", malformed("its stop signal, %.40q, is not a Linux signal: correct STOPSIGNAL and build it again", written)
	}
	return name, nil
}

var signalAliases = map[string]string{"SIGIOT": "SIGABRT", "SIGCLD": "SIGCHLD", "SIGPOLL": "SIGIO"}
