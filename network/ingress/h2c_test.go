package ingress

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/zero/zero/internal/must"
)

func TestATwoWayStreamEndsWithItsPodWhileTheClientIsSilent(t *testing.T) {
	r, crash := newRig(t), make(chan struct{})
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		for word := new(wrapperspb.StringValue); stream.RecvMsg(word) == nil && word.GetValue() != "end"; {
			if word.GetValue() == "crash" {
				close(crash)
			} else {
				_ = stream.SendMsg(word)
			}
		}
		return status.Error(codes.Aborted, "ended")
	}))
	conn := r.routeGRPC(server)

	for _, words := range [][]string{{"end"}, {"one", "two", "end"}, {"crash"}} {
		ctx, cancel := context.WithCancel(t.Context()) // a deadline would be sent to the pod
		defer cancel()
		defer time.AfterFunc(10*time.Second, cancel).Stop()
		stream := must.Get(conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test.Echo/Talk"))
		var err error
		want := codes.Aborted
		for _, word := range words {
			must.Do(t, stream.SendMsg(wrapperspb.String(word)))
			if word == "crash" {
				<-crash
				server.Stop()
				want = codes.Unavailable
			}
			echo := new(wrapperspb.StringValue)
			err = stream.RecvMsg(echo)
			if err == nil {
				starts(t, echo.GetValue(), word)
			}
		}
		if status.Code(err) != want {
			t.Errorf("after %v: got %v, want %v", words, err, want)
		}
	}
}

func TestAStreamedBodyPassesOverADeadUnitWhole(t *testing.T) {
	r, text := newRig(t), strings.Repeat("x", 4*smallBodyBytes)
	gone, dead := startPod(t, func(http.ResponseWriter, *http.Request) {})
	alive := pod(t, echoBody)
	gone.Close()
	dead.Local = true // so that it is tried first
	for _, route := range []Route{{TLS: true}, {TLS: true, H2C: true}} {
		r.route("a", route, dead, alive)
		if got := outcome(r.client().Post("https://a.lab.test/", "text/plain", strings.NewReader(text))); got != "200 "+text {
			t.Errorf("%+v: got %d bytes: %.100s", route, len(got), got)
		}
	}
}
