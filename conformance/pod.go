package conformance

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/conformance/probe"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// pod is a unit's probe. It is reached through control, so the suite needs no route to any node.
type pod struct {
	api.Unit
	t        *checkRun
	workload string
	link     *http.Transport
	// proxy, in a check through ingress, is its node's address among the pods'.
	proxy netip.Addr
}

// attach waits until a running unit's probe answers.
func (t *checkRun) attach(workload string, u api.Unit) *pod {
	p := &pod{Unit: u, t: t, workload: workload}
	p.link = &http.Transport{DialContext: p.dial}
	if t.ingress {
		p.proxy = get(t, api.GetNode, client.At(u.Node)).Subnet.Addr().Next()
	}
	t.pods = append(t.pods, p)
	t.until(func() string {
		if _, err := try(p, probe.Look, probe.None{}); err != nil {
			return err.Error()
		}
		return ""
	})
	return p
}

func (t *checkRun) closeConnections() {
	for _, p := range t.pods {
		p.link.CloseIdleConnections()
	}
}

func (p *pod) dial(context.Context, string, string) (net.Conn, error) {
	ctx := p.t.ctx
	stream, err := p.t.control.OpenStream(ctx, api.UnitForward, p.t.at(p.workload, p.Key).With("port", strconv.Itoa(probe.SteerPort)))
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	go func() {
		defer stream.Close()
		_, _ = io.Copy(stream.Writer(ctx, api.ChannelInput), far)
	}()
	go func() {
		defer far.Close()
		for {
			channel, data, err := stream.Receive(ctx)
			if err != nil || channel != api.ChannelOutput {
				return
			}
			_, _ = far.Write(data) // a pipe that is closed ends the stream too
		}
	}()
	return near, nil
}

func try[In, Out any](p *pod, call probe.Call[In, Out], in In) (out Out, _ error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	request, err := http.NewRequestWithContext(p.t.ctx, http.MethodPost, "http://probe/"+call.Name, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	response, err := p.link.RoundTrip(request)
	if err != nil {
		return out, fmt.Errorf("the unit %s of %s does not answer: %w", p.Key, p.workload, err)
	}
	defer response.Body.Close()
	body, err = io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("in the unit %s of %s: %s", p.Key, p.workload, bytes.TrimSpace(body))
	}
	if err != nil {
		return out, err
	}
	return out, json.Unmarshal(body, &out)
}

func ask[In, Out any](p *pod, call probe.Call[In, Out], in In) Out {
	out, err := try(p, call, in)
	p.t.require(err == nil, "%v", err)
	return out
}

func (p *pod) look() probe.View { return ask(p, probe.Look, probe.None{}) }

// files reads the pod's five files.
func (p *pod) files() (files unit.Files) {
	view := p.look()
	for name, into := range map[string]any{
		"contract": &files.Contract, "unit": &files.Unit, "user-data": &files.UserData, "allocation": &files.Allocation,
		"state": &files.State,
	} {
		p.t.must(json.Unmarshal([]byte(view.Files[name]), into), "reading "+name+".json")
	}
	return files
}

// awaitFiles reads the pod's files until they show something.
func (p *pod) awaitFiles(what string, met func(unit.Files) bool) (files unit.Files) {
	p.t.until(func() string {
		files = p.files()
		if !met(files) {
			return fmt.Sprintf("the files of %s do not show %s", p.Key, what)
		}
		return ""
	})
	return files
}

func signalRequest(signal unit.Signal, body string) probe.Request {
	return probe.Request{Method: http.MethodPost, Path: "/signals/" + string(signal), Body: body}
}

// signal sends a signal by socket, which must be taken.
func (p *pod) signal(signal unit.Signal, body string) {
	answer := ask(p, probe.Send, signalRequest(signal, body))
	p.t.require(answer.Status == http.StatusOK, "the signal %s was answered with %d: %s", signal, answer.Status, answer.Body)
}

func (p *pod) await(what string, met func(api.Unit) bool) api.Unit {
	return p.t.awaitUnit(p.workload, p.Key, what, met)
}

func ready(pods ...*pod) {
	for _, p := range pods {
		p.signal(unit.Ready, "")
		p.await("to be ready", in(api.UnitReady))
	}
}

func (p *pod) privateName() string { return p.Key + "." + p.workload }

// reach has the pod try another's echo port, or its host name in a check through ingress, on a socket that is kept if flow names it.
func (p *pod) reach(network, host, flow string) probe.Outcome {
	if p.t.ingress {
		host = p.t.hostName(host)
	}
	return ask(p, probe.Reach,
		probe.Attempt{Network: network, Host: host, Proxy: p.proxy, Flow: flow, Timeout: probe.Nanoseconds(p.t.scaled(atOnce))})
}

// awaitAnswer has the pod connect to a host until a certain unit answers.
func (p *pod) awaitAnswer(host string, from *pod) {
	p.t.until(func() string {
		if got := p.reach("tcp", host, ""); got.Key != from.Key {
			return fmt.Sprintf("a connection from %s to %s gets %v, and none from %s", p.Node, host, got, from.Key)
		}
		return ""
	})
}

// openFlow opens a TCP connection to a unit and keeps it, under the unit's key.
func (p *pod) openFlow(to *pod) {
	p.awaitAnswer(to.privateName(), to)
	got := p.reach("tcp", to.privateName(), to.Key)
	p.t.require(got.Key == to.Key, "a connection to %s got %v", to.privateName(), got)
}

func (p *pod) useFlow(to *pod) probe.Outcome { return p.reach("tcp", "", to.Key) }
