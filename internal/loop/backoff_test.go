package loop

import (
	"math"
	"testing"
	"time"
)

func TestBackoffDoublesUpToItsMaximum(t *testing.T) {
	backoff := Backoff{First: time.Second, Max: time.Minute}
	for failures, seconds := range map[int]int{-1: 0, 0: 0, 1: 1, 2: 2, 6: 32, 7: 60, math.MaxInt: 60} {
		if got := backoff.After(failures); got != time.Duration(seconds)*time.Second {
			t.Errorf("after %d failures the wait is %s, not %d s", failures, got, seconds)
		}
	}
}
