package webhooks

import (
	"bytes"
	"encoding/base64"
	"strings"
	"testing"
)

func FuzzKey(f *testing.F) {
	for _, seed := range []string{"plain\n", "whsec_c2lnbg==", " whsec_?"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		if keys, err := parseKeys([]byte("whsec_"+base64.StdEncoding.EncodeToString(value)+"\n"), "hook"); err != nil ||
			len(keys) != 1 || !bytes.Equal(keys[0], value) {
			t.Errorf("in the standard's form it gives %q, %v", keys, err)
		}
		keys, err := parseKeys(value, "hook")
		if !bytes.Contains(value, []byte("whsec_")) && !bytes.Equal(keys[0], value) ||
			err != nil && !strings.Contains(err.Error(), "the secret hook") {
			t.Errorf("as it is, it gives %q, %v", keys, err)
		}
	})
}
