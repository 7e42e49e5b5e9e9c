package control_test

import (
	"bufio"
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control"
	changestream "github.com/zero/zero/control/changes"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

func (c *cluster) changes(cursor, waitSeconds string) (api.Changes, error) {
	return client.Get(c.ctx, c.client, api.ListChanges, client.At().With("after", cursor).With("wait_seconds", waitSeconds))
}

func describeChanges(page api.Changes) (text string) {
	for _, change := range page.Changes {
		text += fmt.Sprintf("[%s %s]", change.Kind, path.Join(change.Namespace, change.Name, change.Key))
		if change.Deleted {
			text += " deleted"
		}
	}
	return text
}

// changeStream reads server-sent events.
type changeStream struct {
	c     *cluster
	lines *bufio.Scanner
}

func (c *cluster) followChanges(caller *client.Client, lastID string) (changeStream, error) {
	// An EventSource that reconnects repeats its first URL.
	target := client.At().WithHeader("Accept", "text/event-stream")
	if lastID != "" {
		target = target.With("after", "stale").WithHeader("Last-Event-ID", lastID)
	}
	body, err := caller.Open(c.ctx, api.ListChanges.Endpoint, target, nil)
	if err != nil {
		return changeStream{}, err
	}
	c.Cleanup(func() { body.Close() })
	return changeStream{c, bufio.NewScanner(body)}, nil
}

// next gives a message, or false at the stream's end.
func (s changeStream) next() (page api.Changes, ok bool) {
	for id := ""; s.lines.Scan(); {
		switch field, value, _ := strings.Cut(s.lines.Text(), ": "); field {
		case "id":
			id = value
		case "data":
			s.c.check(json.Unmarshal([]byte(value), &page))
			equal(s.c, "the message's id", id, page.Cursor)
			return page, true
		}
	}
	return page, false
}

func TestChangesNameEveryKindOfObject(t *testing.T) {
	c := newCluster(t)
	lists := c.pagedLists()
	for route, object := range map[string]string{
		api.ListNamespaces.Name: "[namespace new]", api.ListTokens.Name: "[token new]", api.ListImages.Name: "[image new:1]",
		api.ListNodes.Name: "[node new]", api.ListSecrets.Name: "[secret default/new]", api.ListUnits.Name: "[unit default/web/new]",
		api.ListGrants.Name: "[grant default/new]", api.ListVolumes.Name: "[volume default/db.new.data]",
		api.ListWorkloads.Name: "[workload default/new]",
	} {
		cursor := must.Get(c.changes("", "")).Cursor
		lists[route].add("new")
		added := must.Get(c.changes(cursor, ""))
		contains(t, describeChanges(added), object)
		equal(t, object+" is deleted", strings.Contains(describeChanges(added), object+" deleted"), false)
		lists[route].remove(object[strings.LastIndexAny(object, " /")+1 : len(object)-1])
		contains(t, describeChanges(must.Get(c.changes(added.Cursor, ""))), object+" deleted")
	}
}

func TestChangesAreAwaitedAndStreamed(t *testing.T) {
	c := newCluster(t)
	c.setSecret("db", "one")
	present := must.Get(c.changes("", ""))
	equal(t, "changes with no cursor", len(present.Changes), 0)
	c.refused(c.deleteSecret("absent", ""), api.NotFound)
	quiet := must.Get(c.changes(present.Cursor, ""))
	equal(t, "changes after a refusal", describeChanges(quiet)+quiet.Cursor, present.Cursor)

	stream := must.Get(c.followChanges(c.client, ""))
	first, _ := stream.next()
	equal(t, "a stream's first message", describeChanges(first)+first.Cursor, present.Cursor)
	polled := make(chan api.Changes)
	go func() { polled <- must.Get(c.changes(present.Cursor, "120")) }()
	c.setSecret("db", "two")
	equal(t, "the poll", describeChanges(<-polled), "[secret default/db]")
	streamed, _ := stream.next()
	equal(t, "the stream", describeChanges(streamed), "[secret default/db]")

	c.check(c.deleteSecret("db", ""))
	resumed, _ := must.Get(c.followChanges(c.client, streamed.Cursor)).next()
	equal(t, "a resumed stream", describeChanges(resumed), "[secret default/db] deleted[namespace default]")

	c.restartWith(control.Config{})
	for open := true; open; {
		_, open = stream.next()
	}
	c.refused(failure(c.changes(resumed.Cursor, "")), api.Gone, "list what you follow again")
	c.refused(failure(c.followChanges(c.client, resumed.Cursor)), api.Gone)
	c.refused(failure(c.changes("words", "")), api.Gone)
}

func TestChangesEndWithTheirToken(t *testing.T) {
	c := newCluster(t)
	guest := c.withToken(must.Get(client.Call(c.ctx, c.client, api.CreateToken, client.At(), api.NewToken{Name: "guest"})).Token)
	stream := must.Get(c.followChanges(guest, ""))
	first, _ := stream.next()
	polled := make(chan error)
	go func() {
		polled <- failure(client.Get(c.ctx, guest, api.ListChanges, client.At().With("after", first.Cursor).With("wait_seconds", "120")))
	}()
	must.Get(client.Get(c.ctx, c.client, api.RevokeToken, client.At("guest")))
	c.setSecret("later", "x")
	c.refused(<-polled, api.Unauthorized, "revoked")
	page, open := stream.next()
	equal(t, "the stream goes on, with "+describeChanges(page), open, false)
}

func TestAReaderOfChangesCatchesUpOrIsToldThatItCannot(t *testing.T) {
	const replicas = 1500
	c := newCluster(t)
	behind := must.Get(c.changes("", "")).Cursor
	c.deploy(workload{settings: fmt.Sprint(`"replicas": `, replicas)})
	cursor, units := behind, map[string]bool{}
	for len(units) < replicas {
		page := must.Get(c.changes(cursor, "60"))
		equal(t, "a page has 1 to 1,000 changes", len(page.Changes) > 0 && len(page.Changes) <= 1000, true)
		for _, change := range page.Changes {
			if change.Kind == api.KindUnit {
				units[change.Key] = true
			}
		}
		cursor = page.Cursor
	}

	c.deploy(workload{settings: fmt.Sprint(`"replicas": `, changestream.Kept/2+1)}) // each unit comes, and goes
	c.remove("web")
	c.refused(failure(c.changes(behind, "")), api.Gone, "not kept")
	c.refused(failure(c.followChanges(c.client, behind)), api.Gone)
	cursor = must.Get(c.changes("", "")).Cursor
	c.setSecret("db", "x")
	contains(t, describeChanges(must.Get(c.changes(cursor, ""))), "[secret default/db]")
}
