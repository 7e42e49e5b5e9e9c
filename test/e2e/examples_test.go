package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func exampleSpec(t *testing.T, name string) string {
	text, err := os.ReadFile(lab.Path(t, "examples/"+name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheScriptAndThePythonWorkerServeOneCallerAfterAnother(t *testing.T) {
	z := start(t)
	for _, c := range []struct {
		name, pkg, file string
		jobs            [][2]string
	}{
		{"script", "busybox-static", "serve.sh", [][2]string{{`"alice"`, `serving "alice"`}, {`"bob"`, `serving "bob"`}}},
		{"worker", "python3", "worker.py", [][2]string{{`[]`, "the job must be"}, {`{"primes_below": 1000}`, "168 primes below 1000"}}},
	} {
		z.Push(lab.Example(t, c.name+":1", c.pkg, c.name+"/"+c.file))
		u := serve(z, c.name, exampleSpec(t, c.name+"/"+c.name+".json"))[0]
		for _, job := range c.jobs {
			allocate(z, c.name, api.NewAllocation{UserData: jsontext.Value(job[0])})
			z.WaitLog(c.name, u.Key, "", job[1])
		}
		z.WaitKey(c.name, u.Key, "free again", func(now api.Unit) bool { return now.Allocation == nil && !now.Busy && now.Pod == u.Pod })
		equal(t, "lines in the log", len(z.LogLines(c.name, u.Key, "")), len(c.jobs))
		z.Delete(c.name)
		contains(t, z.CLI("events", c.name).Stdout, `"exit_code":0`)
	}
}

// player is a UDP socket outside the cluster.
type player struct{ net.Conn }

func newPlayer(t *testing.T, c *lab.Cluster, address string) player {
	conn, err := c.Host.Dial(t.Context(), "udp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return player{conn}
}

// ask sends a datagram, and waits for one that has some bytes.
func (p player) ask(question, mark string) (string, error) {
	_ = p.SetDeadline(time.Now().Add(lab.Timeout))
	_, err := p.Write([]byte(question))
	for answer := make([]byte, 1400); err == nil; {
		var n int
		n, err = p.Read(answer)
		if bytes.Contains(answer[:n], []byte(mark)) && err == nil {
			return string(answer[:n]), nil
		}
	}
	return "", err
}

func TestTheMatchmakerSendsAPlayerToAGameServer(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, lab.ClusterOptions{Nodes: [][]string{nil}})
	archive := filepath.Join(c.Host.Dir, "game.tar")
	if output, err := exec.Command("go", "run", lab.Path(t, "examples/hello/pack"), archive, "game").CombinedOutput(); err != nil {
		t.Fatalf("packing: %v: %s", err, output)
	}
	equal(t, "pushing", c.CLI("image", "push", archive).Code, 0)
	lab.Call(c.Zero, api.CreateNamespace, client.At(), api.NewNamespace{Name: "games"})
	serve(c.Zero, "games/arena", with(strings.TrimSpace(exampleSpec(t, "game/arena.json")), `"namespace": "games"`))
	matchmaker := serve(c.Zero, "games/matchmaker",
		with(strings.TrimSpace(exampleSpec(t, "game/matchmaker.json")), `"namespace": "games"`))[0]

	status, body, err := c.Nodes[0].Act(t.Context(), matchmaker, http.MethodPost, "/matches", "")
	var match map[string]string
	if err != nil || json.Unmarshal(body, &match) != nil {
		t.Fatalf("%d %s %v\n%s", status, body, err, c.Logs("games/matchmaker", matchmaker.Key, ""))
	}
	contains(t, match["address"], c.Nodes[0].Address)
	server := c.WaitUnit("games/arena", "to be allocated", func(u api.Unit) bool { return u.Allocation != nil })
	p := newPlayer(t, c, match["address"])
	for number := range 100 {
		fmt.Fprint(p, "forged ", number+1) // were these taken, the match would be over
	}
	answer := ""
	for low, high := 1, 100; answer != "correct"; {
		guess := (low + high) / 2
		answer, err = p.ask(fmt.Sprint(match["ticket"], " ", guess), "")
		if err != nil || low > high {
			t.Fatalf("guessing from %d to %d: %v", low, high, err)
		}
		if answer == "higher" {
			low = guess + 1
		} else {
			high = guess - 1
		}
	}
	c.Eventually(func() error {
		if said := eventSummary(t, c.Zero, "games/arena", server.ID); !strings.Contains(said, "allocated busy released:release idle") {
			return fmt.Errorf("the server's events are %s", said)
		}
		return nil
	})
}

// teeworldsControl is a control message of Teeworlds 0.7 from the client whose token is "zero". Servers ignore unpadded ones.
func teeworldsControl(serverToken string, message byte) string {
	return "\x04\x00\x00" + serverToken + string(message) + "zero" + strings.Repeat("\x00", 512)
}

// teeworldsInfo asks a server for a token, and then for what a server browser shows.
func teeworldsInfo(p player) (token, info string, err error) {
	const tokenMessage, anyToken = 5, "\xff\xff\xff\xff"
	answer, err := p.ask(teeworldsControl(anyToken, tokenMessage), "zero\x05")
	if err != nil {
		return "", "", err
	}
	token = answer[8:12]
	info, err = p.ask("\x21"+token+"zero"+anyToken+"gie3\x01", "inf3")
	return token, info, err
}

func TestTeeworldsAnswersThroughARolloutUntilItShutsDown(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, lab.ClusterOptions{Nodes: [][]string{nil}})
	c.Push(lab.Example(t, "teeworlds:1", "teeworlds-server", "teeworlds/wrapper.sh"))
	spec := exampleSpec(t, "teeworlds/teeworlds.json")
	c.Apply(spec)
	dial := func(u api.Unit) player {
		equal(t, "the public address", u.Ports[0].Host, c.Nodes[0].Address)
		return newPlayer(t, c, net.JoinHostPort(u.Ports[0].Host, strconv.Itoa(u.Ports[0].Port)))
	}
	answers := func(p player, u api.Unit) (token string) {
		t.Helper()
		token, info, err := teeworldsInfo(p)
		if !strings.Contains(info, "\x00"+u.Key+"\x00") {
			t.Fatalf("the server %s answered %q, %v\n%s", u.Key, info, err, c.Logs("teeworlds", u.Key, ""))
		}
		return token
	}
	match := allocate(c.Zero, "teeworlds", api.NewAllocation{}).Unit
	p := dial(match)
	answers(p, match)

	c.Apply(strings.Replace(spec, `"user"`, `"env": {"VERSION": "2"}, "user"`, 1))
	c.Eventually(func() error {
		answers(p, match)
		if status := c.Workload("teeworlds").Status; status.State != api.WorkloadReady || status.Protected != 1 {
			return fmt.Errorf("the rollout is at %+v", status)
		}
		return nil
	})
	c.Eventually(func() error {
		if state := output(t, c.Zero, "teeworlds", match, "cat /zaroz/state.json"); !strings.Contains(state, `"reason":"rollout"`) {
			return fmt.Errorf("state.json has %s", state)
		}
		return nil
	})
	answers(dial(match), match)
	next := allocate(c.Zero, "teeworlds", api.NewAllocation{}).Unit
	equal(t, "the next match's revision", next.Revision, 2)
	answers(dial(next), next)

	const connectMessage, closeMessage = 1, 4
	token := answers(p, match)
	if _, err := p.ask(teeworldsControl(token, connectMessage), "zero\x02"); err != nil {
		t.Fatalf("joining: %v", err)
	}
	fmt.Fprint(p, teeworldsControl(token, closeMessage))
	c.WaitUnits("teeworlds", "to lose the old unit", func(units []api.Unit) bool {
		return !slices.ContainsFunc(units, func(u api.Unit) bool { return u.ID == match.ID })
	})
	contains(t, eventSummary(t, c.Zero, "teeworlds", match.ID), "ready allocated draining:rollout released:shutdown")
	if _, _, err := teeworldsInfo(dial(match)); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("after the shutdown, its port gives %v", err)
	}
}
