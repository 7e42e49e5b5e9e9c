package target

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"
)

func mac(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

// sign adds AWS's Signature Version 4 to a request whose query is sorted and escaped already, and whose body has a SHA-256 sum.
func sign(r *http.Request, sum, keyID, secret, region string, now time.Time) {
	const signed = "host;x-amz-content-sha256;x-amz-date"
	stamp := now.UTC().Format("20060102T150405Z")
	r.Header.Set("X-Amz-Date", stamp)
	r.Header.Set("X-Amz-Content-Sha256", sum)
	canonical := strings.Join([]string{
		r.Method, r.URL.EscapedPath(), r.URL.RawQuery, "host:" + r.URL.Host, "x-amz-content-sha256:" + sum, "x-amz-date:" + stamp, "",
		signed, sum,
	}, "\n")
	steps, key := []string{stamp[:8], region, "s3", "aws4_request"}, []byte("AWS4"+secret)
	for _, step := range steps {
		key = mac(key, step)
	}
	scope := strings.Join(steps, "/")
	signature := mac(key, "AWS4-HMAC-SHA256\n"+stamp+"\n"+scope+"\n"+hexSum([]byte(canonical)))
	r.Header.Set("Authorization", fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%x", keyID, scope, signed,
		signature))
}
