package lab

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// At names a workload or a secret, given as NAME or NAMESPACE/NAME, and then whatever lies under it.
func At(name string, rest ...string) client.Target {
	path := strings.Split(name, "/")
	if len(path) == 1 {
		path = []string{spec.DefaultNamespace, name}
	}
	return client.At(slices.Concat(path, rest)...)
}

// send calls a route, and fails the test if the call fails.
func send[In, Out any](z *Zero, route api.Route[In, Out], target client.Target, body []byte) Out {
	z.t.Helper()
	ctx, cancel := z.withTimeout()
	defer cancel()
	out, err := client.Send[Out](ctx, z.Client, route.Endpoint, target, bytes.NewReader(body))
	if err != nil {
		z.Fatalf("%s %s: %v %v", route.Name, strings.Join(target.Path, "/"), err, api.AsError(err).Details)
	}
	return out
}

// Call calls a route with a JSON body, and fails the test if the call fails.
func Call[In, Out any](z *Zero, route api.Route[In, Out], target client.Target, in In) Out {
	z.t.Helper()
	body, err := json.Marshal(in)
	z.must(err)
	return send(z, route, target, body)
}

// Push pushes an image, or an index of several.
func (z *Zero) Push(first image.Image, others ...image.Image) api.Image {
	z.t.Helper()
	return send(z, api.PushImage, client.At(), Archive(z.t, image.OCI, first, others...)).Images[0]
}

// PutSecret stores a new version of a secret.
func (z *Zero) PutSecret(name string, value []byte) api.Secret {
	z.t.Helper()
	return Call(z, api.PutSecret, At(name), api.SecretValue{Value: value})
}

// Plan plans a spec, which is JSON text.
func (z *Zero) Plan(text string) api.Plan {
	z.t.Helper()
	var names struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	}
	z.must(json.Unmarshal([]byte(text), &names))
	return send(z, api.PlanWorkload, client.At(cmp.Or(names.Namespace, spec.DefaultNamespace), names.Name), []byte(text))
}

// ApplyPlan applies a plan.
func (z *Zero) ApplyPlan(plan api.Plan) api.Applied {
	z.t.Helper()
	return Call(z, api.ApplyWorkload, client.At(plan.Spec.Namespace, plan.Spec.Name), plan.Apply())
}

// Apply plans a spec and applies it. It does not wait for pods.
func (z *Zero) Apply(text string) api.Applied {
	z.t.Helper()
	return z.ApplyPlan(z.Plan(text))
}

// Scale sets a service's replicas. It does not wait for pods.
func (z *Zero) Scale(workload string, replicas int) {
	z.t.Helper()
	scaled := z.Workload(workload).Spec
	scaled.Settings.Replicas = &replicas
	z.ApplyPlan(Call(z, api.PlanWorkload, At(workload), scaled))
}

// Delete deletes a workload, and waits until it is gone.
func (z *Zero) Delete(workload string) {
	z.t.Helper()
	send(z, api.DeleteWorkload, At(workload), nil)
	z.wait(workload, "to be gone", func(ctx context.Context, after string) (string, bool, error) {
		found, err := client.Get(ctx, z.Client, api.GetWorkload, At(workload).With("after", after))
		return found.Version, api.Is(err, api.NotFound), err
	})
}

// Workload gets a workload.
func (z *Zero) Workload(workload string) api.Workload {
	z.t.Helper()
	return send(z, api.GetWorkload, At(workload), nil)
}

// Units lists a workload's units.
func (z *Zero) Units(workload string) []api.Unit {
	z.t.Helper()
	return send(z, api.ListUnits, At(workload), nil).Units
}

// WaitWorkload waits until a workload meets a condition, which what puts in words: "to have two ready".
func (z *Zero) WaitWorkload(workload, what string, met func(api.Workload) bool) (found api.Workload) {
	z.t.Helper()
	z.wait(workload, what, func(ctx context.Context, after string) (_ string, _ bool, err error) {
		found, err = client.Get(ctx, z.Client, api.GetWorkload, At(workload).With("after", after))
		return found.Version, err == nil && met(found), err
	})
	return found
}

// WaitState waits until a workload is in a state, and returns its units.
func (z *Zero) WaitState(workload string, state api.WorkloadState) []api.Unit {
	z.t.Helper()
	z.WaitWorkload(workload, "to be "+string(state), func(w api.Workload) bool { return w.Status.State == state })
	return z.Units(workload)
}

// WaitUnits waits until a workload's units meet a condition, and returns them.
func (z *Zero) WaitUnits(workload, what string, met func([]api.Unit) bool) []api.Unit {
	z.t.Helper()
	var found api.Units
	z.wait(workload, what, func(ctx context.Context, after string) (_ string, _ bool, err error) {
		found, err = client.Get(ctx, z.Client, api.ListUnits, At(workload).With("after", after))
		return found.Version, err == nil && met(found.Units), err
	})
	return found.Units
}

// WaitUnit waits until any unit of a workload meets a condition, and returns that unit.
func (z *Zero) WaitUnit(workload, what string, met func(api.Unit) bool) api.Unit {
	z.t.Helper()
	units := z.WaitUnits(workload, what, func(units []api.Unit) bool { return slices.ContainsFunc(units, met) })
	return units[slices.IndexFunc(units, met)]
}

// wait looks at each new version of a workload, through restarts of control.
func (z *Zero) wait(workload, what string, look func(ctx context.Context, after string) (version string, done bool, err error)) {
	z.t.Helper()
	ctx, cancel := z.withTimeout()
	defer cancel()
	for after := ""; ; {
		version, done, err := look(ctx, after)
		switch {
		case done:
			return
		case api.Is(err, api.Unavailable) && ctx.Err() == nil:
			time.Sleep(20 * time.Millisecond)
		case err != nil:
			z.Fatalf("waiting for %s %s: %v\n%s", workload, what, err, z.Describe(workload))
		}
		after = version
	}
}

// Describe says how a workload and its units are doing, for a failure's message.
func (z *Zero) Describe(workload string) string {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	found, getting := client.Get(ctx, z.Client, api.GetWorkload, At(workload))
	units, listing := client.Get(ctx, z.Client, api.ListUnits, At(workload))
	if err := errors.Join(getting, listing); err != nil {
		return err.Error()
	}
	text := fmt.Sprintf("revision %d: %+v", found.Revision, found.Status)
	for _, unit := range units.Units[:min(len(units.Units), 10)] {
		text += fmt.Sprintf("\n  unit %s, revision %d: %s %s", unit.Key, unit.Revision, unit.State, unit.Reason)
		for _, c := range unit.Containers {
			text += fmt.Sprintf("\n    %s: %s, ready %t, %d restarts", c.Name, c.State, c.Ready, c.Restarts)
			if c.LastExit != nil {
				text += fmt.Sprintf(", last exit %d: %s %q", c.LastExit.Code, c.LastExit.Reason, c.LastExit.Log)
			}
		}
	}
	return text
}

// Exec runs a command in a container of a unit, whatever its exit code. An empty container is the first main one.
func (z *Zero) Exec(workload, key, container string, command ...string) (result Result) {
	z.t.Helper()
	ctx, cancel := z.withTimeout()
	defer cancel()
	target := At(workload, key).With("container", container)
	target.Query["command"] = command
	stream, err := z.Client.OpenStream(ctx, api.UnitExec, target)
	z.must(err)
	defer stream.Close()
	for {
		channel, data, err := stream.Receive(ctx)
		z.must(err)
		switch channel {
		case api.ChannelOutput:
			result.Stdout += string(data)
		case api.ChannelError:
			result.Stderr += string(data)
		case api.ChannelResult:
			var end api.Result
			z.must(json.Unmarshal(data, &end))
			if end.Error != nil {
				z.Fatalf("exec of %q in %s: %v", command, workload, end.Error)
			}
			result.Code = end.ExitCode
			return result
		}
	}
}

// LogLines reads all that is kept of a container's log. An empty container is the first main one.
func (z *Zero) LogLines(workload, key, container string) []api.LogLine {
	z.t.Helper()
	lines, err := z.readLog(workload, key, container)
	z.must(err)
	return lines
}

func (z *Zero) readLog(workload, key, container string) (lines []api.LogLine, err error) {
	ctx, cancel := z.withTimeout()
	defer cancel()
	body, err := z.Client.Open(ctx, api.UnitLogs.Endpoint, At(workload, key).With("container", container), nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	for decoder := jsontext.NewDecoder(body); ; {
		var line api.LogLine
		if err := json.UnmarshalDecode(decoder, &line); errors.Is(err, io.EOF) {
			return lines, nil
		} else if err != nil {
			return lines, err
		}
		lines = append(lines, line)
	}
}

// Logs is LogLines as text.
func (z *Zero) Logs(workload, key, container string) string {
	z.t.Helper()
	return logText(z.LogLines(workload, key, container))
}

// WaitLog waits until a container's log holds some text, and returns the log.
func (z *Zero) WaitLog(workload, key, container, want string) (log string) {
	z.t.Helper()
	z.Eventually(func() error {
		lines, err := z.readLog(workload, key, container)
		log = logText(lines)
		if err == nil && !strings.Contains(log, want) {
			err = fmt.Errorf("the log of %s lacks %q:\n%s", workload, want, log)
		}
		return err
	})
	return log
}

func logText(lines []api.LogLine) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(line.Text)
		if !line.Partial {
			text.WriteByte('\n')
		}
	}
	return text.String()
}
