package images

import (
	"fmt"
	"testing"

	"github.com/zero/zero/internal/must"
)

func TestHealthCheck(t *testing.T) {
	for written, want := range map[string]string{
		`"Cmd": ["a"]`:                                   "<nil>",
		`"Healthcheck": null`:                            "<nil>",
		`"Healthcheck": {"Test": ["NONE"]}`:              "<nil>",
		`"Healthcheck": {"Test": ["CMD"]}`:               "<nil>",
		`"Healthcheck": {"Test": "CMD a"}`:               "<nil>",
		`"Healthcheck": {"Test": ["CMD", "a", "b c"]}`:   "&{[a b c] 30 30 3 0}",
		`"healthcheck": {"test": ["CMD-SHELL", "a||b"]}`: "&{[/bin/sh -c a||b] 30 30 3 0}",

		`"Shell": ["sh", "-c"], "Healthcheck": {"Test": ["CMD-SHELL", "a"]}`:                               "&{[sh -c a] 30 30 3 0}",
		`"Healthcheck": {"Test": ["CMD", "a"], "Interval": 1500000000, "Timeout": 1, "Retries": 5}`:        "&{[a] 2 1 5 0}",
		`"Healthcheck": {"Test": ["CMD", "a"], "StartPeriod": 60000000000}`:                                "&{[a] 30 30 3 60}",
		`"Healthcheck": {"Test": ["CMD", "a"], "Interval": 900000000000000, "Timeout": -1, "Retries": -1}`: "&{[a] 86400 30 3 0}",
	} {
		image := must.Get(decode[config]("it", []byte(`{"config": {`+written+`}}`)))
		if got := fmt.Sprint(healthCheck(image.Config)); got != want {
			t.Errorf("%s: got %s, want %s", written, got, want)
		}
	}
}
