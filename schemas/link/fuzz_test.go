package link

import (
	"net/url"
	"reflect"
	"testing"
	"time"
)

func FuzzJoinToken(f *testing.F) {
	seed, _ := Token{URL: "https://a:1", URLs: []string{"https://b:1"}, CAHash: []byte{1}, Secret: "s"}.Encode()
	f.Add(seed + "\n")
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseToken(text)
		if err != nil {
			return
		}
		word, _ := token.Encode()
		again, err := ParseToken(word)
		if same, _ := again.Encode(); err != nil || same != word || again.Secret != token.Secret {
			t.Fatalf("%+v came back as %+v, %v", token, again, err)
		}
	})
}

func FuzzPodToken(f *testing.F) {
	keyOf := func(pod string) []byte { return []byte("key of " + pod) }
	genuine := PodToken{Node: "n", Pod: "p", ExpiresAt: time.Unix(2e9, 0)}.Sign(keyOf("p"))
	f.Add(genuine)
	f.Add(PodToken{Node: "n", Pod: "p"}.Sign(keyOf("other")))
	f.Fuzz(func(t *testing.T, text string) {
		if token, ok := VerifyPodToken(text, keyOf); ok != (text == genuine) {
			t.Fatalf("%+v is taken: %t", token, ok)
		}
	})
}

func FuzzSessionQuery(f *testing.F) {
	f.Add("version=v1&oldest=1&newest=2&seen=3.14")
	f.Fuzz(func(t *testing.T, text string) {
		query, _ := url.ParseQuery(text)
		release, seen := ReleaseOf(query), ParsePosition(query.Get(PositionParameter))
		if !reflect.DeepEqual(ReleaseOf(release.Query()), release) || min(release.Oldest, release.Newest) < 1 ||
			ParsePosition(seen.String()) != seen {
			t.Fatalf("%+v or %v does not come back", release, seen)
		}
	})
}
