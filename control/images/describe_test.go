package images

import (
	"bytes"
	"slices"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/spec"
)

// describeIndex describes images as a registry holds them, after replacing a text in their index.
func describeIndex(from, to string, first image.Image, others ...image.Image) spec.Resolved {
	built := must.Get(image.Build(first, others...))
	documents := map[digest.Digest][]byte{}
	for _, blob := range built.Blobs {
		documents[blob.Digest] = blob.Content
	}
	documents[built.Root.Digest] = bytes.Replace(documents[built.Root.Digest], []byte(from), []byte(to), 1)
	read := func(id digest.Digest) ([]byte, error) { return documents[id], nil }
	return must.Get(source{manifest: read, config: read}.describe(built.Root.Digest))
}

func ownedBy(user, architecture string) image.Image {
	built := sample("web", architecture)
	built.Config.User, built.Config.Entrypoint = user, []string{"/" + user}
	return built
}

func TestEachArchitectureRunsItsOwnConfiguration(t *testing.T) {
	resolved := describeIndex("", "", ownedBy("amd64", "amd64"), ownedBy("arm64", "arm64"))
	pod := spec.Pod{Containers: []spec.Container{{Resolved: &resolved}}}
	for _, architecture := range []string{"arm64", "amd64", "arm64"} {
		if c := pod.ForArchitecture(architecture).Containers[0]; c.RunAs() != architecture || c.Argv()[0] != "/"+architecture {
			t.Errorf("on %s, %s runs %s", architecture, c.RunAs(), c.Argv())
		}
	}
	if same := describeIndex("", "", ownedBy("a", "amd64"), ownedBy("a", "arm64")); same.ByArchitecture != nil {
		t.Errorf("equal configurations are listed apart: %+v", same.ByArchitecture)
	}
}

func TestAVariantThatNoNodePullsIsNotItsArchitecture(t *testing.T) {
	const plain, variant = `"architecture":"amd64"`, `"architecture":"amd64","variant":"v3"`
	got := describeIndex(plain, variant, ownedBy("v3", "amd64"), ownedBy("arm", "arm64"))
	if !slices.Equal(got.Architectures, []string{"amd64/v3", "arm64"}) {
		t.Errorf("with the variant alone: %s", got.Architectures)
	}
	got = describeIndex(plain, variant, ownedBy("v3", "amd64"), ownedBy("plain", "amd64"))
	if !slices.Equal(got.Architectures, []string{"amd64"}) || got.User != "plain" {
		t.Errorf("with both: %s, as %s", got.Architectures, got.User)
	}
}
