package images

import (
	"testing"

	"github.com/zero/zero/runtime/sandbox"
)

func FuzzAccounts(f *testing.F) {
	f.Add("app:staff", []byte("root:x:0:0::/root:/bin/sh\napp:x:33:33::/srv:\n"), []byte("staff:x:50:app\n"))
	f.Add("app", []byte("app:x:4294967296:-1::/:\n"), []byte("high:x:70000:app\n"))
	f.Fuzz(func(t *testing.T, name string, passwd, group []byte) {
		found, _, _ := (&Image{passwd: passwd, group: group}).User(name)
		for _, id := range append(found.AdditionalGids, found.UID, found.GID) {
			if id >= sandbox.IDs {
				t.Fatalf("%+v is outside the pod's IDs", found)
			}
		}
	})
}
