package api

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/spec"
)

func TestEveryRequestHasAStrictSchema(t *testing.T) {
	for requestType, schema := range requestSchemas() {
		faults := schema.Decode([]byte(`{"surplus": 1}`), reflect.New(requestType).Interface())
		if !strings.Contains(fmt.Sprint(faults), "surplus: unknown field") {
			t.Errorf("%s: %v", requestType, faults)
		}
	}
}

func TestEmptyBodyIsAnEmptyObject(t *testing.T) {
	if _, err := Decode[Rollback](nil); err != nil {
		t.Error(err)
	}
	if _, err := Decode[NewToken](nil); !Is(err, Invalid) || err.Error() != "name: this field is required" {
		t.Error(err)
	}
}

func TestApplyChecksItsSpec(t *testing.T) {
	_, err := Decode[Apply]([]byte(`{"expected_revision": -1, "spec": {"name": "Web", "pod": {"containers": [{"name": "a"}]}}}`))
	var fields []string
	for _, fault := range AsError(err).Details {
		fields = append(fields, fault.Field)
	}
	if got := strings.Join(fields, " "); got != "expected_revision expected_settings_version spec.pod.containers[0].image spec.name" {
		t.Error(got)
	}
}

func TestLargestSpecFitsAnApplyHoweverItIsEscaped(t *testing.T) {
	text := strings.Repeat("\x01", spec.MaxTextBytes-1)
	apply := Apply{Spec: spec.Spec{Name: "a", Pod: spec.Pod{
		Containers: []spec.Container{{Name: "a", Image: "a"}},
		Files:      map[string]spec.FileSet{"a": {"a": {Text: &text, Mode: "0444"}}},
	}}}
	body, _ := json.Marshal(apply)
	if got, err := Decode[Apply](body); err != nil || !reflect.DeepEqual(got, apply) {
		t.Errorf("%d bytes: %v", len(body), err)
	}
	text += "x"
	body, _ = json.Marshal(apply)
	if _, err := Decode[Apply](body); !Is(err, TooLarge) {
		t.Error(err)
	}
}

func TestFaultsNeverQuoteASecret(t *testing.T) {
	if got, err := Decode[SecretValue]([]byte(`{"value": "AAE="}`)); err != nil || string(got.Value) != "\x00\x01" {
		t.Errorf("%+v: %v", got, err)
	}
	for _, body := range []string{`{"value": "ZQXJ!"}`, `{"value": ["ZQXJ"]}`, `{"value": ZQXJ}`, `{"value": "\ZQXJ"}`, `"ZQXJ"`, `ZQXJ`,
		`{"value": ""} ZQXJ`, `{"valeu": "ZQXJ"}`} {
		_, err := Decode[SecretValue]([]byte(body))
		if answer, _ := json.Marshal(err); !Is(err, Invalid) || strings.ContainsAny(string(answer), "ZQX") {
			t.Errorf("%s: %s", body, answer)
		}
	}
}
