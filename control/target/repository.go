package target

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/hex"
	"errors"
	"io/fs"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"golang.org/x/crypto/poly1305" //nolint:staticcheck // restic's format has it on its own
	"golang.org/x/crypto/scrypt"
)

// This file makes repositories as the design document of restic lays them out. "restic init" and "restic key add" would take seconds
// for each volume, leave a repository that cannot be made again if they are killed, and make every later run stretch a password that
// is random already.

const (
	// ControlRepository holds control's store, its images and the secrets' key.
	ControlRepository = "control"
	// VolumesFolder holds the other repositories, each under a namespace.
	VolumesFolder = "volumes/"

	configFile = "config"
)

// VolumeRepository names the repository of a volume. Owner tells it from others that have had its name.
func VolumeRepository(namespace, name, owner string) string {
	return VolumesFolder + namespace + "/" + name + "-" + hexSum([]byte(owner))[:12]
}

// VolumeOf gives, as NAMESPACE/NAME, the volume that a repository is of.
func VolumeOf(repository string) string {
	return strings.TrimPrefix(repository[:max(0, strings.LastIndex(repository, "-"))], VolumesFolder)
}

// RepositoryOf names the repository of an object under VolumesFolder.
func RepositoryOf(object string) (repository string, ok bool) {
	parts := strings.SplitN(object, "/", 4)
	return strings.Join(parts[:len(parts)-1], "/"), len(parts) == 4
}

// SnapshotFile is the object that holds a snapshot. Removing it forgets the snapshot.
func SnapshotFile(repository, id string) string { return repository + "/snapshots/" + id }

// Password opens one repository, and no other.
func (t *Target) Password(repository string) string {
	return hex.EncodeToString(t.derive("password " + repository))
}

// Has reports whether an object is there.
func (t *Target) Has(ctx context.Context, name string) (bool, error) {
	_, err := t.storage.size(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, t.explain(err)
}

// RemoveRepository removes a repository's objects. The config goes last, so that whatever is left can still be pruned.
func (t *Target) RemoveRepository(ctx context.Context, repository string, objects []Object) error {
	// A backup must never find an index that names packs which have gone.
	for _, folder := range []string{"snapshots", "index", "data", "locks", "keys"} {
		for _, object := range objects {
			if !strings.HasPrefix(object.Name, repository+"/"+folder+"/") {
				continue
			}
			if err := t.Remove(ctx, object.Name); err != nil {
				return err
			}
		}
	}
	return t.Remove(ctx, repository+"/"+configFile)
}

// MakeRepository writes those files of an empty repository that are not there. They all follow from the recovery key, so it can be
// repeated, and it puts back a lost key or config.
func (t *Target) MakeRepository(ctx context.Context, repository string) error {
	files, err := t.repositoryFiles(repository)
	if err != nil {
		return err
	}
	for name, content := range files {
		there, err := t.Has(ctx, repository+"/"+name)
		if err == nil && !there {
			err = t.write(ctx, repository+"/"+name, content)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *Target) repositoryFiles(repository string) (map[string][]byte, error) {
	random := rand.NewChaCha8([32]byte(t.derive("repository " + repository)))
	draw := func(size int) []byte {
		drawn := make([]byte, size)
		_, _ = random.Read(drawn) // it never fails
		return drawn
	}
	master := splitKey(draw(64))
	masterJSON, err := json.Marshal(master)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, password := range []string{t.key, t.Password(repository)} {
		file := keyFile{Created: "2000-01-01T00:00:00Z", Username: "zero", KDF: "scrypt", N: 128, R: 8, P: 1, Salt: draw(64)}
		stretched, err := scrypt.Key([]byte(password), file.Salt, file.N, file.R, file.P, 64)
		if err != nil {
			return nil, err
		}
		file.Data, err = splitKey(stretched).encrypt(draw(aes.BlockSize), masterJSON)
		if err != nil {
			return nil, err
		}
		content, err := json.Marshal(file)
		if err != nil {
			return nil, err
		}
		files["keys/"+hexSum(content)] = content
	}
	config, err := json.Marshal(repositoryConfig{2, hex.EncodeToString(draw(32)), drawPolynomial(random)})
	if err != nil {
		return nil, err
	}
	files[configFile], err = master.encrypt(draw(aes.BlockSize), config)
	return files, err
}

type keyFile struct {
	Created  string `json:"created"`
	Username string `json:"username"`
	KDF      string `json:"kdf"`
	N        int    `json:"N"`
	R        int    `json:"r"`
	P        int    `json:"p"`
	Salt     []byte `json:"salt"`
	Data     []byte `json:"data"`
}

type repositoryConfig struct {
	Version    int    `json:"version"`
	ID         string `json:"id"`
	Polynomial string `json:"chunker_polynomial"`
}

// cipherKey is for AES-256 in counter mode, with Poly1305-AES.
type cipherKey struct {
	MAC struct {
		K []byte `json:"k"`
		R []byte `json:"r"`
	} `json:"mac"`
	Encrypt []byte `json:"encrypt"`
}

func splitKey(bytes []byte) (key cipherKey) {
	key.Encrypt, key.MAC.K, key.MAC.R = bytes[:32], bytes[32:48], bytes[48:64]
	return key
}

// encrypt gives the nonce, the ciphertext and its tag.
func (k cipherKey) encrypt(nonce, plain []byte) ([]byte, error) {
	block, err := aes.NewCipher(k.Encrypt)
	if err != nil {
		return nil, err
	}
	macBlock, err := aes.NewCipher(k.MAC.K)
	if err != nil {
		return nil, err
	}
	ciphertext := make([]byte, len(plain))
	cipher.NewCTR(block, nonce).XORKeyStream(ciphertext, plain)
	var oneTimeKey [32]byte
	var tag [poly1305.TagSize]byte
	copy(oneTimeKey[:], k.MAC.R)
	macBlock.Encrypt(oneTimeKey[16:], nonce)
	poly1305.Sum(&tag, ciphertext, &oneTimeKey)
	return slices.Concat(nonce, ciphertext, tag[:]), nil
}

// polynomialDegree is that of the irreducible polynomial over GF(2) by which restic cuts files into chunks.
const polynomialDegree = 53

func drawPolynomial(random rand.Source) string {
	for {
		if p := random.Uint64()>>(64-polynomialDegree) | 1<<polynomialDegree | 1; isIrreducible(p) {
			return strconv.FormatUint(p, 16)
		}
	}
}

// isIrreducible is Rabin's test for a prime degree n: p has no root, and x to the power of 2ⁿ is x modulo p.
func isIrreducible(p uint64) bool {
	const x = 0b10
	power := uint64(x)
	for range polynomialDegree {
		power = squareModulo(power, p)
	}
	return power == x && p&1 == 1 && bits.OnesCount64(p)%2 == 1
}

func squareModulo(a, p uint64) (square uint64) {
	for shifted := a; a != 0; a >>= 1 {
		square ^= shifted * (a & 1)
		shifted <<= 1
		shifted ^= p * (shifted >> polynomialDegree)
	}
	return square
}
