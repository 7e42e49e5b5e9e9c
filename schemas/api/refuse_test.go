package api

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-json-experiment/json"
)

func TestARefusalIsWholeWhateverItQuotes(t *testing.T) {
	answer := httptest.NewRecorder()
	Refuse(answer, Errorf(Unavailable, "no %s here", "\xff"))
	var body ErrorBody
	if err := json.Unmarshal(answer.Body.Bytes(), &body); err != nil || body.Error.Message != "no \uFFFD here" {
		t.Errorf("got %q: %v", answer.Body, err)
	}
	if answer.Code != http.StatusServiceUnavailable || answer.Header().Get("Retry-After") == "" {
		t.Errorf("got %d with %v", answer.Code, answer.Header())
	}
}
