package images

import (
	"github.com/distribution/reference"

	"github.com/zero/zero/schemas/api"
)

// CanonicalName gives the one spelling of an image's name: web, web:latest and
// docker.io/library/web:latest are all web:latest. A digest in the name replaces the tag.
func CanonicalName(name string) (string, error) {
	named, err := parseName(name)
	if err != nil {
		return "", err
	}
	return reference.FamiliarString(named), nil
}

func parseName(name string) (reference.Named, error) {
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return nil, api.Errorf(api.Invalid,
			"%.200q is not an image name: write [HOST/]NAME[:TAG][@DIGEST] with NAME in lower case, such as web:1", name)
	}
	return named, nil
}

// pushName is the canonical form of a name that an image can be given.
func pushName(name string) (string, error) {
	named, err := parseName(name)
	if err != nil {
		return "", err
	}
	if _, pinned := named.(reference.Digested); pinned {
		return "", api.Errorf(api.Invalid, "the name %q has a digest: push the image under a tag, with --name NAME:TAG", name)
	}
	return reference.FamiliarString(named), nil
}
