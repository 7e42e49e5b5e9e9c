package agent

import (
	"strings"
	"testing"
)

func TestASavedNetworkOfALaterFormatIsRefused(t *testing.T) {
	if _, err := parseSavedNetwork([]byte(`{"format": 2, "node": 7}`)); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
	if saved, err := parseSavedNetwork([]byte(`{"format": 1, "node": {"name": "a"}}`)); err != nil || saved.Node.Name != "a" {
		t.Errorf("got %+v, %v", saved, err)
	}
}
