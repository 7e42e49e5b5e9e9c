package agones

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	grpcContentType = "application/grpc"

	stableService = "/agones.dev.sdk.SDK/"
	betaService   = "/agones.dev.sdk.beta.SDK/"
	alphaService  = "/agones.dev.sdk.alpha.SDK/"

	// A message follows a byte that says whether it is compressed, and four with its length.
	frameHeaderBytes = 5
)

// serveGRPC answers one gRPC call, which is an HTTP/2 request whose status comes in trailers.
func (b *bridge) serveGRPC(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", grpcContentType)
	w.Header().Set("Trailer", "Grpc-Status, Grpc-Message")
	w.Header()["Content-Length"] = nil // with one, some clients end the call before its trailers
	w.WriteHeader(http.StatusOK)
	result := &refusal{}
	if err := b.callGRPC(w, r); err != nil {
		result = asRefusal(err)
		w.Header().Set("Grpc-Message", percentEncode(result.Message))
	}
	w.Header().Set("Grpc-Status", strconv.Itoa(int(result.Code)))
}

func (b *bridge) callGRPC(w http.ResponseWriter, r *http.Request) error {
	held, err := b.admit()
	if err != nil {
		return err
	}
	defer held.release()
	path := r.URL.Path
	if name, isAlpha := strings.CutPrefix(path, alphaService); isAlpha {
		return refuseAlpha(name)
	}
	switch path {
	case stableService + "Health":
		return b.receiveHealth(w, r.Body)
	case stableService + "WatchGameServer":
		if _, err := readFrame(r.Body, held); err != nil {
			return err
		}
		return b.watch(r.Context(), func(g *gameServer) error {
			return errors.Join(writeFrame(w, g), http.NewResponseController(w).Flush())
		})
	}
	i := slices.IndexFunc(b.table, func(m method) bool { return path == stableService+m.name || m.beta && path == betaService+m.name })
	if i < 0 {
		return refuse(unimplemented, "%.100s is no method of Agones' stable or beta SDK", path)
	}
	out, err := b.table[i].call(r.Context(), func(in request) error {
		message, err := readFrame(r.Body, held)
		if err != nil {
			return err
		}
		return decode(message, in.readField)
	})
	if err != nil {
		return err
	}
	return writeFrame(w, out)
}

// receiveHealth takes each message of the stream for a ping.
func (b *bridge) receiveHealth(w io.Writer, body io.Reader) error {
	for {
		length, err := readFrameHeader(body)
		if errors.Is(err, io.EOF) {
			return writeFrame(w, empty{})
		}
		if err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, body, length); err != nil {
			return errCutShort()
		}
		b.ping()
	}
}

func errCutShort() error { return refuse(invalidArgument, "the request was cut short") }

// readFrameHeader gives the next message's length, or io.EOF at the stream's end.
func readFrameHeader(body io.Reader) (int64, error) {
	var header [frameHeaderBytes]byte
	_, err := io.ReadFull(body, header[:])
	switch {
	case errors.Is(err, io.EOF):
		return 0, err
	case err != nil:
		return 0, errCutShort()
	case header[0] != 0:
		return 0, refuse(unimplemented, "compressed messages are not served; turn the channel's compression off")
	}
	return int64(binary.BigEndian.Uint32(header[1:])), nil
}

func readFrame(body io.Reader, held *share) ([]byte, error) {
	length, err := readFrameHeader(body)
	if errors.Is(err, io.EOF) {
		return nil, errCutShort()
	}
	if err != nil {
		return nil, err
	}
	if err := held.grow(length); err != nil {
		return nil, err
	}
	message := make([]byte, length)
	if _, err := io.ReadFull(body, message); err != nil {
		return nil, errCutShort()
	}
	return message, nil
}

func writeFrame(w io.Writer, out reply) error {
	message := out.encode()
	_, err := w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...))
	return err
}

// percentEncode writes a status's message as gRPC has it.
func percentEncode(message string) string {
	var encoded []byte
	for _, c := range []byte(message) {
		if c < ' ' || c > '~' || c == '%' {
			encoded = fmt.Appendf(encoded, "%%%02X", c)
		} else {
			encoded = append(encoded, c)
		}
	}
	return string(encoded)
}
