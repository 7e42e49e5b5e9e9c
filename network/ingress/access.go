package ingress

import (
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// What a line keeps of the text that a client chose.
const (
	maxLoggedMethod = 32
	maxLoggedHost   = 253
	maxLoggedPath   = 2048
)

// Access is one request in an access log.
type Access struct {
	EndedAt time.Time  `json:"ended_at"`
	Client  netip.Addr `json:"client"`
	Method  string     `json:"method"`
	Host    string     `json:"host"`
	// Path has no query, since queries hold tokens.
	Path         string `json:"path"`
	Status       int    `json:"status"`
	Bytes        int64  `json:"bytes"`
	Microseconds int64  `json:"microseconds"`
}

// Bounded cuts long text short. The result shares no memory with the request, whose header may be large.
func (a Access) Bounded() Access {
	a.Client = a.Client.WithZone("")
	a.Method, a.Host, a.Path = shorten(a.Method, maxLoggedMethod), shorten(a.Host, maxLoggedHost), shorten(a.Path, maxLoggedPath)
	return a
}

func shorten(text string, limit int) string {
	const ellipsis = "..."
	if len(text) > limit {
		return text[:limit-len(ellipsis)] + ellipsis
	}
	return strings.Clone(text)
}

// Line is the request as NAME=VALUE pairs in printable ASCII, without its time.
func (a Access) Line() []byte {
	line := appendValue([]byte("client="), a.Client.String())
	line = appendValue(append(line, " method="...), a.Method)
	line = appendValue(append(line, " host="...), a.Host)
	line = appendValue(append(line, " path="...), a.Path)
	line = strconv.AppendInt(append(line, " status="...), int64(a.Status), 10)
	line = strconv.AppendInt(append(line, " bytes="...), a.Bytes, 10)
	return strconv.AppendFloat(append(line, " ms="...), float64(a.Microseconds)/1000, 'f', 1, 64)
}

// appendValue quotes text that could pass for another field or line, or steer a terminal.
func appendValue(line []byte, text string) []byte {
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '=' || r == '\\' }) {
		return strconv.AppendQuoteToASCII(line, text)
	}
	return append(line, text...)
}
