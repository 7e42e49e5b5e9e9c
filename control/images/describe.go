package images

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// A source reads the documents of images, from a folder or from a registry.
type source struct {
	manifest, config func(digest.Digest) ([]byte, error)
	// check confirms that blobs are present. A registry has none: it is trusted to hold what it lists.
	check func(...ocispec.Descriptor) error
}

// An indexWalk finds the Linux images under one root.
type indexWalk struct {
	source
	seen   map[digest.Digest]bool
	images map[string]digest.Digest // the first manifest of each architecture
	absent error                    // why the first incomplete image was passed over
}

// nodeArchitectures are those that Zero is built for. No other's configuration is worth a request.
var nodeArchitectures = []string{"amd64", "arm64"}

// describe reads the configuration of this machine's architecture, or else of the first by name, and notes where a node's differs.
func (s source) describe(root digest.Digest) (spec.Resolved, error) {
	found := indexWalk{source: s, seen: map[digest.Digest]bool{}, images: map[string]digest.Digest{}}
	if err := found.visit(ocispec.Descriptor{Digest: root}, 0); err != nil {
		return spec.Resolved{}, err
	}
	architectures := found.architectures()
	if len(architectures) == 0 {
		if found.absent != nil {
			return spec.Resolved{}, found.absent
		}
		return spec.Resolved{}, malformed("it holds no container image for Linux")
	}
	first := cmp.Or(found.images[runtime.GOARCH], found.images[architectures[0]])
	usual, volumes, err := s.imageConfig(first)
	if err != nil {
		return spec.Resolved{}, err
	}
	resolved := spec.Resolved{Digest: root.String(), Architectures: architectures, Volumes: volumes}.With(usual)
	for _, architecture := range nodeArchitectures {
		manifest, exists := found.images[architecture]
		if !exists || manifest == first {
			continue
		}
		own, _, err := s.imageConfig(manifest)
		if isMissing(err) || api.Is(err, api.Invalid) {
			continue // a mirror may hold only some of an index's images, and the others still run
		} else if err != nil {
			return spec.Resolved{}, err
		}
		if !reflect.DeepEqual(own, usual) {
			if resolved.ByArchitecture == nil {
				resolved.ByArchitecture = map[string]spec.ImageConfig{}
			}
			resolved.ByArchitecture[architecture] = own
		}
	}
	return *resolved, nil
}

func (s source) imageConfig(manifest digest.Digest) (_ spec.ImageConfig, volumes []string, _ error) {
	_, image, err := s.open(manifest)
	if err != nil {
		return spec.ImageConfig{}, nil, err
	}
	signal, err := stopSignal(image.Config.StopSignal)
	return spec.ImageConfig{
		Command:     append([]string{}, image.Config.Entrypoint...),
		Args:        append([]string{}, image.Config.Cmd...),
		User:        cmp.Or(image.Config.User, "0"),
		WorkingDir:  cmp.Or(image.Config.WorkingDir, "/"),
		StopSignal:  signal,
		HealthCheck: healthCheck(image.Config),
	}, declaredVolumes(image.Config.ImageConfig), err
}

// declaredVolumes lists as many of an image's VOLUME paths as a container can mount.
func declaredVolumes(config ocispec.ImageConfig) []string {
	const maxMounts = 128
	paths := slices.Sorted(maps.Keys(config.Volumes))
	return paths[:min(len(paths), maxMounts)]
}

func (s *indexWalk) visit(entry ocispec.Descriptor, depth int) error {
	platform := entry.Platform
	switch {
	case s.seen[entry.Digest], platform != nil && platform.OS != "linux": // attestations say "unknown"
		return nil
	case depth > maxIndexDepth:
		return errTooDeep
	case len(s.seen) > maxIndexEntries:
		return malformed("it has more than %d manifests", maxIndexEntries)
	case platform != nil && s.check == nil: // the index names the platform, and registries limit requests
		s.add(*platform, entry.Digest)
		return nil
	}
	s.seen[entry.Digest] = true
	doc, image, err := s.open(entry.Digest)
	if err == nil && s.check != nil {
		err = s.check(doc.blobs()...)
	}
	if errors.Is(err, errAbsent) {
		if s.absent == nil {
			s.absent = err
		}
		return nil
	} else if err != nil {
		return err
	}
	if image.OS == "linux" {
		own := ocispec.Platform{Architecture: image.Architecture, Variant: image.Variant}
		if platform != nil {
			own.Variant = platform.Variant // containerd goes by the index
		}
		s.add(own, entry.Digest)
	}
	for _, child := range doc.Manifests {
		if err := s.visit(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// add names a variant such as amd64/v3 apart, since containerd on a node pulls only the plain architecture.
func (s *indexWalk) add(platform ocispec.Platform, manifest digest.Digest) {
	platform = platforms.Normalize(platform)
	architecture := platform.Architecture
	if platform.Variant != "" && slices.Contains(nodeArchitectures, architecture) {
		architecture += "/" + platform.Variant
	}
	s.images[architecture] = cmp.Or(s.images[architecture], manifest)
}

// architectures lists a variant only where its plain architecture is missing, to explain why no node fits.
func (s *indexWalk) architectures() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.images)), func(name string) bool {
		plain, _, isVariant := strings.Cut(name, "/")
		return isVariant && s.images[plain] != ""
	})
}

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
