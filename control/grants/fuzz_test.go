package grants

import (
	"encoding/base64"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/schemas/api"
)

func FuzzOffer(f *testing.F) {
	vault, err := auth.OpenVault(auth.NewKey())
	if err != nil {
		f.Fatal(err)
	}
	party := api.GrantParty{Cluster: identityEncoding.EncodeToString(make([]byte, 32)), Namespace: "default", Workload: "db"}
	seed, _ := json.Marshal(offer{ID: "g", Owner: party, Caller: party, Port: 5432, Gateways: []string{"203.0.113.7:7445", "a.test:1"}})
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		o, err := parseOffer(offerPrefix + base64.RawURLEncoding.EncodeToString(data))
		if err != nil {
			if string(data) == string(seed) || !api.Is(err, api.Invalid) {
				t.Fatal(err)
			}
			return
		}
		if end, err := o.end(vault, true); err != nil || len(end.PeerKey) != 32 || o.Port == 0 || len(o.Gateways) == 0 {
			t.Fatalf("%+v is taken, and gives no usable end: %v", o, err)
		}
	})
}
