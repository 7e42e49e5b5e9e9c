package ingress

import (
	"errors"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/zero/zero/internal/sockets"
)

// upgradeOf is the protocol that a header asks for or switches to, or "".
func upgradeOf(header http.Header) string {
	if !httpguts.HeaderValuesContainsToken(header["Connection"], "Upgrade") {
		return ""
	}
	return header.Get("Upgrade")
}

// tunnel passes on a switch of protocols, and then bytes both ways until both have ended or one has failed.
func (e *exchange) tunnel(out *http.Request, response *http.Response) error {
	pod, isOpen := response.Body.(switched)
	if asked := upgradeOf(out.Header); !isOpen || asked == "" || !strings.EqualFold(asked, upgradeOf(response.Header)) {
		return errors.New("the pod switched to a protocol that was not asked for")
	}
	conn, buffered, err := e.Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	client, _ := conn.(sockets.HalfCloser) // the listeners are TCP, with TLS or without
	headerOnly := *response
	headerOnly.Body = nil
	if headerOnly.Write(buffered) == nil && buffered.Flush() == nil {
		sockets.CopyBothWays(client, pod, func() {
			pod.Close()
			conn.Close()
		})
	}
	return nil
}
