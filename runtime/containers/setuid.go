package containers

import (
	"regexp"
	"sync"
)

// SetuidAdvice is for a program that failed because it could not raise its privileges.
const SetuidAdvice = `to let sudo and the like raise privileges, set "allow_setuid": true on the container`

// setuidFailure matches what sudo, doas, BusyBox and s6-overlay print when their set-user-ID bit has had no effect.
var setuidFailure = regexp.MustCompile(`"no new privileges" flag is set|effective uid is not 0|not installed setuid|` +
	`must be suid to work properly|is the suid bit set`)

// NeedsSetuid reports whether a program's output says that it could not raise its privileges.
func NeedsSetuid(output string) bool { return setuidFailure.MatchString(output) }

// outputTail keeps the end of what is written to it.
type outputTail struct {
	mu   sync.Mutex
	text []byte
}

func (t *outputTail) Write(data []byte) (int, error) {
	const keptBytes = 2048
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, data[max(0, len(data)-keptBytes):]...)
	t.text = t.text[max(0, len(t.text)-keptBytes):]
	return len(data), nil
}

func (t *outputTail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}
