package ingress

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// relay sends the request to a unit, and the answer to the client. It returns an error only before the answer has begun.
// It stands in for httputil.ReverseProxy, which copies each header and sends even a short chunked answer in several writes.
func (e *exchange) relay() error {
	out := e.outgoing()
	response, err := e.dispatch(out)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusSwitchingProtocols {
		return e.tunnel(out, response)
	}
	header := e.Header()
	copyEndToEnd(header, response.Header)
	if len(response.Trailer) > 0 {
		header.Set("Trailer", strings.Join(slices.Sorted(maps.Keys(response.Trailer)), ", "))
	}
	e.WriteHeader(response.StatusCode)
	if e.copyBody(response) != nil {
		panic(http.ErrAbortHandler) // or else the client would take a part for the whole
	}
	if len(response.Trailer) > 0 {
		_ = e.FlushError() // before net/http gives the answer a length, which leaves no room for trailers
	}
	for name, values := range response.Trailer {
		header[http.TrailerPrefix+name] = values
	}
	return nil
}

// outgoing is the request for the pod, still without its body. It has no trailers, in which a client could forge a header.
func (e *exchange) outgoing() *http.Request {
	in, header := e.request, make(http.Header, len(e.request.Header)+len(originHeaders)+1)
	copyEndToEnd(header, in.Header)
	if header["User-Agent"] == nil {
		header["User-Agent"] = nil // or net/http would send its own
	}
	delete(header, "Expect") // the proxy answers that itself, by reading the body
	e.origin.describe(header, in)
	if httpguts.HeaderValuesContainsToken(in.Header["Te"], "trailers") {
		header.Set("Te", "trailers")
	}
	// Requests inside a connection that had turned to HTTP/2 would reach every path of the pod, routed to it or not.
	if protocol := upgradeOf(in.Header); protocol != "" && !strings.Contains(strings.ToLower(protocol), "h2") {
		header.Set("Connection", "Upgrade")
		header.Set("Upgrade", protocol)
	}
	out := http.Request{
		Method: in.Method, URL: in.URL, Host: in.Host, Header: header,
		ContentLength: in.ContentLength, TransferEncoding: in.TransferEncoding,
	}
	return out.WithContext(in.Context())
}

// copyEndToEnd leaves out the fields that are about one connection. The two headers then share their values.
func copyEndToEnd(to, from http.Header) {
	for name, values := range from {
		switch name {
		case "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "Te", "Trailer",
			"Transfer-Encoding", "Upgrade":
		default:
			to[name] = values
		}
	}
	for _, value := range from["Connection"] {
		for name := range strings.SplitSeq(value, ",") {
			if name := strings.TrimSpace(name); name != "keep-alive" { // the usual one, which is costly to make canonical
				to.Del(name)
			}
		}
	}
}

// copyBody passes each part of a stream on before it waits for the next.
func (e *exchange) copyBody(response *http.Response) error {
	buffer := copyBuffers.Get()
	defer copyBuffers.Put(buffer)
	streams := response.ContentLength < 0 || isEventStream(response)
	for flush := streams && !hasArrived(response.Body); ; flush = streams {
		if flush {
			if err := e.FlushError(); err != nil {
				return err
			}
		}
		n, readErr := response.Body.Read(buffer)
		if n > 0 {
			if _, err := e.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		} else if readErr != nil {
			return readErr
		}
	}
}

// hint passes on a 103 answer.
func (e *exchange) hint(header http.Header) {
	copyEndToEnd(e.Header(), header)
	e.WriteHeader(http.StatusEarlyHints)
	clear(e.Header())
}
