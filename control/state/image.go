package state

import (
	"cmp"
	"errors"
	"maps"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/schemas/api"
)

// Tags are pushed images' names, and Images what they stand for. A Key has the owner, which is empty for the cluster,
// and then the name or the digest. The cluster's are stored as the first release stored all.
var (
	Tags = storedTable(kindTag, func(key string, tag *record.Tag) []object {
		if tag.Namespace == "" {
			return []object{{key: tag.Name, record: tag}}
		}
		return []object{{kindOwnedTag, key, tag}}
	})
	Images = storedTable(kindImage, func(key string, image *record.Image) []object {
		if image.Namespace == "" {
			return []object{{key: image.Resolved.Digest, record: image}}
		}
		return []object{{kindOwnedImage, key, image}}
	})
	// imagesMiB is, by namespace, the share of its use of disk that its images have.
	imagesMiB = db.NewTable[int]()
)

func loadImages(tx *Tx, from Source) error {
	addTag := func(_ string, tag *record.Tag) { Tags.Put(tx, Key(tag.Namespace, tag.Name), tag) }
	addImage := func(_ string, image *record.Image) {
		Images.Put(tx, Key(image.Namespace, image.Resolved.Digest), image)
	}
	err := errors.Join(each(from, kindTag, addTag), each(from, kindOwnedTag, addTag),
		each(from, kindImage, addImage), each(from, kindOwnedImage, addImage))
	for namespace := range Namespaces.All(tx) {
		tx.CountImages(namespace)
	}
	return err
}

// ImageNamed finds the pushed image that a canonical name stands for in a namespace: its own, or else the cluster's. It may be nil.
func (v View) ImageNamed(namespace, name string) *record.Image {
	tag := cmp.Or(Tags.Get(v, Key(namespace, name)), Tags.Get(v, Key("", name)))
	if tag == nil {
		return nil
	}
	return v.ImageOf(tag)
}

// ImageWithDigest is ImageNamed for a digest.
func (v View) ImageWithDigest(namespace, digest string) *record.Image {
	return cmp.Or(Images.Get(v, Key(namespace, digest)), Images.Get(v, Key("", digest)))
}

// ImageOf is the image that a tag stands for.
func (v View) ImageOf(tag *record.Tag) *record.Image {
	return Images.Get(v, Key(tag.Namespace, tag.Digest))
}

// ImagesMiB is the disk that a namespace's images take, with each blob once.
func (v View) ImagesMiB(namespace string) int {
	sizes, total := map[string]int64{}, int64(0)
	for _, image := range Images.List(v, Key(namespace, "")) {
		maps.Copy(sizes, image.BlobBytes)
	}
	for _, size := range sizes {
		total += size
	}
	return wholeMiB(total)
}

// CountImages brings a namespace's use of disk up to date. Call it once its Images have changed.
func (tx *Tx) CountImages(namespace string) {
	mib := tx.ImagesMiB(namespace)
	if grown := mib - imagesMiB.Get(tx, namespace); grown != 0 && namespace != "" {
		imagesMiB.Put(tx, namespace, mib)
		tx.addUse(namespace, api.Use{DiskMiB: grown}, api.Use{})
	}
}
