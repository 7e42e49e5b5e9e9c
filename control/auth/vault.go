package auth

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
)

const (
	vaultKeyType  = "ZERO SECRETS KEY V1"
	vaultKeyBytes = 32
)

// Vault encrypts secrets with AES-256-GCM. Each is bound to its identity, so that one cannot be passed off as another.
type Vault struct {
	aead cipher.AEAD
	key  []byte
	// pods is the key from which each pod's is derived.
	pods []byte
}

// NewKey makes the text of a key's file.
func NewKey() []byte {
	key := make([]byte, vaultKeyBytes)
	_, _ = rand.Read(key) // it never fails
	return pem.EncodeToMemory(&pem.Block{Type: vaultKeyType, Bytes: key})
}

// OpenVault takes the text of a key's file.
func OpenVault(text []byte) (*Vault, error) {
	key, _ := pem.Decode(text)
	if key == nil || key.Type != vaultKeyType || len(key.Bytes) != vaultKeyBytes {
		return nil, errors.New("it does not hold a secrets' key")
	}
	block, err := aes.NewCipher(key.Bytes)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &Vault{aead, key.Bytes, derive(key.Bytes, "pod tokens")}, err
}

// Key is the text of the key's file.
func (v *Vault) Key() []byte { return pem.EncodeToMemory(&pem.Block{Type: vaultKeyType, Bytes: v.key}) }

// Derive gives a key that serves one purpose, and tells nothing of any other.
func (v *Vault) Derive(purpose string) []byte { return derive(v.key, purpose) }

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
		return nil, fmt.Errorf("the secret %s cannot be decrypted: the key is not the one that it was stored with; "+
			"put your copy of secrets.key back", identity)
	}
	return value, nil
}
