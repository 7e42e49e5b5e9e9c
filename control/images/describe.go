package images

import (
	"cmp"
	"errors"
	"maps"
	"runtime"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/zero/zero/schemas/spec"
)

// A source reads the documents of images, from a folder or from a registry.
type source struct {
	manifest, config func(digest.Digest) ([]byte, error)
	// check confirms that blobs are present. A registry has none: it is trusted to hold what it lists.
	check func(...ocispec.Descriptor) error
}

// A survey finds the Linux images under one root.
type survey struct {
	source
	seen   map[digest.Digest]bool
	images map[string]digest.Digest // the first manifest of each architecture
	absent error                    // why the first incomplete image was passed over
}

// describe reads the configuration of this machine's architecture, or else of the first by name.
func (s source) describe(root digest.Digest) (spec.Resolved, error) {
	found := survey{source: s, seen: map[digest.Digest]bool{}, images: map[string]digest.Digest{}}
	if err := found.visit(ocispec.Descriptor{Digest: root}, 0); err != nil {
		return spec.Resolved{}, err
	}
	architectures := slices.Sorted(maps.Keys(found.images))
	if len(architectures) == 0 {
		return spec.Resolved{}, cmp.Or(found.absent, malformed("it holds no container image for Linux"))
	}
	_, image, err := s.open(cmp.Or(found.images[runtime.GOARCH], found.images[architectures[0]]))
	if err != nil {
		return spec.Resolved{}, err
	}
	signal, err := stopSignal(image.Config.StopSignal)
	return spec.Resolved{
		Digest:        root.String(),
		Architectures: architectures,
		Command:       append([]string{}, image.Config.Entrypoint...),
		Args:          append([]string{}, image.Config.Cmd...),
		User:          cmp.Or(image.Config.User, "0"),
		WorkingDir:    cmp.Or(image.Config.WorkingDir, "/"),
		StopSignal:    signal,
		Volumes:       declaredVolumes(image.Config.ImageConfig),
		HealthCheck:   healthCheck(image.Config),
	}, err
}

// declaredVolumes lists as many of an image's VOLUME paths as a container can mount.
func declaredVolumes(config ocispec.ImageConfig) []string {
	const maxMounts = 128
	paths := slices.Sorted(maps.Keys(config.Volumes))
	return paths[:min(len(paths), maxMounts)]
}

func (s *survey) visit(entry ocispec.Descriptor, depth int) error {
	platform := entry.Platform
	switch {
	case s.seen[entry.Digest], platform != nil && platform.OS != "linux": // attestations say "unknown"
		return nil
	case depth > maxIndexDepth:
		return errTooDeep
	case len(s.seen) > maxIndexEntries:
		return malformed("it has more than %d manifests", maxIndexEntries)
	case platform != nil && s.check == nil: // the index has said enough, and requests are rationed
		s.add(platform.Architecture, entry.Digest)
		return nil
	}
	s.seen[entry.Digest] = true
	doc, image, err := s.open(entry.Digest)
	if err == nil && s.check != nil {
		err = s.check(doc.blobs()...)
	}
	if errors.Is(err, errAbsent) {
		s.absent = cmp.Or(s.absent, err)
		return nil
	} else if err != nil {
		return err
	}
	if image.OS == "linux" {
		s.add(image.Architecture, entry.Digest)
	}
	for _, child := range doc.Manifests {
		if err := s.visit(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (s *survey) add(architecture string, manifest digest.Digest) {
	architecture = cmp.Or(architectureAliases[architecture], architecture)
	s.images[architecture] = cmp.Or(s.images[architecture], manifest)
}

var architectureAliases = map[string]string{"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}

// open reads a manifest with its configuration. An index, or an artifact such as a signature, has none.
func (s source) open(id digest.Digest) (doc manifest, image config, err error) {
	data, err := s.manifest(id)
	if err == nil {
		doc, err = parseManifest(data)
	}
	if err != nil || doc.Config == nil || !slices.Contains(configTypes, doc.Config.MediaType) {
		return doc, image, err
	}
	data, err = s.config(doc.Config.Digest)
	if err == nil {
		image, err = decode[config]("its configuration", data)
	}
	if err == nil && image.OS == "linux" && len(image.RootFS.DiffIDs) != len(doc.Layers) {
		err = malformed("its manifest has %d layers, and its configuration %d", len(doc.Layers), len(image.RootFS.DiffIDs))
	}
	return doc, image, err
}

var configTypes = []string{ocispec.MediaTypeImageConfig, "application/vnd.docker.container.image.v1+json"}
