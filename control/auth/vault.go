package auth

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
)

const (
	vaultKeyType  = "ZERO SECRETS KEY V1"
	vaultKeyBytes = 32
)

// Vault encrypts secrets with AES-256-GCM. Each is bound to its identity, so that one cannot be passed off as another.
type Vault struct {
	aead cipher.AEAD
	// pods is the key from which each pod's is derived.
	pods []byte
}

// OpenVault reads the key's file, or makes it if create is set.
func OpenVault(path string, create bool) (*Vault, error) {
	data, err := readKey(path, create, func() ([]byte, error) {
		key := make([]byte, vaultKeyBytes)
		_, err := rand.Read(key)
		return pem.EncodeToMemory(&pem.Block{Type: vaultKeyType, Bytes: key}), err
	})
	if err != nil {
		return nil, err
	}
	key, _ := pem.Decode(data)
	if key == nil || key.Type != vaultKeyType || len(key.Bytes) != vaultKeyBytes {
		return nil, fmt.Errorf("%s does not hold the secrets' key; restore the file from a backup", path)
	}
	block, err := aes.NewCipher(key.Bytes)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &Vault{aead, derive(key.Bytes, "pod tokens")}, err
}

func derive(key []byte, purpose string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(purpose))
	return mac.Sum(nil)
}

// PodKey signs the tokens of one pod, and of no other.
func (v *Vault) PodKey(pod string) []byte { return derive(v.pods, pod) }

// Seal encrypts a value.
func (v *Vault) Seal(identity string, value []byte) []byte {
	return v.aead.Seal(nil, nil, value, []byte(identity))
}

// Open decrypts a value.
func (v *Vault) Open(identity string, sealed []byte) ([]byte, error) {
	value, err := v.aead.Open(nil, nil, sealed, []byte(identity))
	if err != nil {
		return nil, fmt.Errorf("the secret %s cannot be decrypted: the key is not the one that it was stored with; restore secrets.key from a backup", identity)
	}
	return value, nil
}
