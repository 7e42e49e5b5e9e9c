// Package auth holds control's keys: its certificate authority, the key that encrypts secrets, and tokens.
package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// NewToken makes a token of 256 random bits or more, and the hash under which it is stored.
func NewToken() (token, hash string) {
	token = "zero_" + strings.ToLower(rand.Text()+rand.Text())
	return token, Hash([]byte(token))
}

// Hash stands for a token or a public key in the store. Both are too long to guess, so a fast hash will do.
func Hash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
