package console

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/zero/zero/client"
	"github.com/zero/zero/client/wording"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

const (
	// callTimeout is how long control may hang before the console says that it is away.
	callTimeout = 5 * time.Second
	// problemsInterval is how often problems are listed, since the stream of changes lacks them. It is also the length of a long poll.
	problemsInterval = time.Second
	// mostFetchedSingly is how many changed workloads of a namespace are read one by one. For more, it is listed again.
	mostFetchedSingly = 4
)

var errNoAnswer = api.Errorf(api.Unavailable, "control does not answer")

// workload is a workload's summary, with its namespace.
type workload struct {
	Namespace string
	api.WorkloadSummary
}

// snapshot is what most views need of the cluster. It does not change once it is published.
type snapshot struct {
	Identity api.Identity
	// byNamespace has each namespace's workloads, by name.
	byNamespace map[string][]workload
	Problems    []api.Problem
	// Failure is why it is not up to date, and FailingSince since when.
	Failure      error
	FailingSince time.Time
}

// Namespaces lists those that the token may see.
func (s *snapshot) Namespaces() []string { return slices.Sorted(maps.Keys(s.byNamespace)) }

// workloads lists one namespace's, or all for none.
func (s *snapshot) workloads(namespace string) (list []workload) {
	for _, name := range s.Namespaces() {
		if namespace == "" || namespace == name {
			list = append(list, s.byNamespace[name]...)
		}
	}
	return list
}

// mirror keeps a snapshot up to date from the stream of changes, and wakes the views that a change concerns.
type mirror struct {
	control *client.Client
	current atomic.Pointer[snapshot]
	// cursor is empty when the cluster must be read anew.
	cursor       string
	problemsRead time.Time

	mutex    sync.Mutex
	watchers map[chan struct{}]func(api.ObjectChange) bool
}

func newMirror(control *client.Client) *mirror {
	return &mirror{control: control, watchers: map[chan struct{}]func(api.ObjectChange) bool{}}
}

// watch gives a channel that receives after each change that concerns the caller, and when the problems or the failure change.
func (m *mirror) watch(concerns func(api.ObjectChange) bool) (changed <-chan struct{}, stop func()) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	signal := make(chan struct{}, 1)
	m.watchers[signal] = concerns
	return signal, func() {
		m.mutex.Lock()
		defer m.mutex.Unlock()
		delete(m.watchers, signal)
	}
}

func (m *mirror) publish(next *snapshot, changes []api.ObjectChange, wakeAll bool) {
	m.current.Store(next)
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for signal, concerns := range m.watchers {
		if wakeAll || slices.ContainsFunc(changes, concerns) {
			loop.Wake(signal)
		}
	}
}

func (m *mirror) follow(ctx context.Context) {
	pace := newPace()
	for pace.Wait(ctx) == nil {
		var err error
		if m.cursor == "" {
			err = m.load(ctx)
		} else {
			err = m.update(ctx)
		}
		if err == nil {
			continue
		}
		m.cursor = ""
		if !api.Is(err, api.Gone) {
			stale := *m.current.Load()
			stale.Failure, stale.FailingSince = err, loop.Earliest(stale.FailingSince, time.Now())
			m.publish(&stale, nil, true)
			loop.Sleep(ctx, time.Second)
		}
	}
}

// newPace lets a change through at once, but only ten a second of a cluster that changes all the time.
func newPace() *rate.Limiter { return rate.NewLimiter(10, 5) }

// get calls a route, and gives up on a control that hangs.
func get[Out any](ctx context.Context, control *client.Client, route api.Route[api.None, Out], target client.Target) (Out, error) {
	ctx, cancel := withCallTimeout(ctx)
	defer cancel()
	return client.Get(ctx, control, route, target)
}

func withCallTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, callTimeout, errNoAnswer)
}

// load reads the whole cluster.
func (m *mirror) load(ctx context.Context) error {
	start, err := get(ctx, m.control, api.ListChanges, client.At())
	if err != nil {
		return err
	}
	next := &snapshot{byNamespace: map[string][]workload{}}
	if err := m.readNamespaces(ctx, next); err != nil {
		return err
	}
	if err := m.readProblems(ctx, next); err != nil {
		return err
	}
	m.cursor = start.Cursor
	m.publish(next, nil, true)
	return nil
}

// update waits a moment for changes, and reads what they name.
func (m *mirror) update(ctx context.Context) error {
	page, err := get(ctx, m.control, api.ListChanges, client.At().With("after", m.cursor).With("wait_seconds", "1"))
	if err != nil {
		return err
	}
	last := m.current.Load()
	next := *last
	next.byNamespace = maps.Clone(last.byNamespace)
	if slices.ContainsFunc(page.Changes, func(change api.ObjectChange) bool {
		return change.Kind == api.KindNamespace && (change.Deleted || !hasKey(last.byNamespace, change.Name))
	}) {
		if err := m.readNamespaces(ctx, &next); err != nil {
			return err
		}
	}
	changed := map[string][]string{}
	for _, change := range page.Changes {
		if change.Kind == api.KindWorkload && hasKey(next.byNamespace, change.Namespace) &&
			!slices.Contains(changed[change.Namespace], change.Name) {
			changed[change.Namespace] = append(changed[change.Namespace], change.Name)
		}
	}
	for namespace, names := range changed {
		if err := m.readChanged(ctx, &next, namespace, names); err != nil {
			return err
		}
	}
	if len(page.Changes) == 0 || time.Since(m.problemsRead) >= problemsInterval {
		if err := m.readProblems(ctx, &next); err != nil {
			return err
		}
	}
	m.cursor = page.Cursor
	m.publish(&next, page.Changes, !slices.Equal(last.Problems, next.Problems))
	return nil
}

func hasKey[V any](table map[string]V, key string) bool {
	_, found := table[key]
	return found
}

// readNamespaces drops the namespaces that are gone, and reads the workloads of the new ones. The token's roles may end with them.
func (m *mirror) readNamespaces(ctx context.Context, next *snapshot) (err error) {
	next.Identity, err = get(ctx, m.control, api.WhoAmI, client.At())
	if err != nil {
		return err
	}
	list, err := get(ctx, m.control, api.ListNamespaces, client.At())
	if err != nil {
		return err
	}
	known := next.byNamespace
	next.byNamespace = map[string][]workload{}
	for _, namespace := range list.Namespaces {
		next.byNamespace[namespace.Name] = known[namespace.Name]
		if !hasKey(known, namespace.Name) && namespace.Workloads > 0 {
			if err := m.readWorkloads(ctx, next, namespace.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *mirror) readWorkloads(ctx context.Context, next *snapshot, namespace string) error {
	list, err := get(ctx, m.control, api.ListWorkloads, client.At(namespace))
	if err != nil && !api.Is(err, api.NotFound) { // the change that tells of its end is yet to come
		return err
	}
	next.byNamespace[namespace] = wording.Each(list.Workloads, func(w api.WorkloadSummary) workload { return workload{namespace, w} })
	return nil
}

func (m *mirror) readChanged(ctx context.Context, next *snapshot, namespace string, names []string) error {
	if len(names) > mostFetchedSingly {
		return m.readWorkloads(ctx, next, namespace)
	}
	list := slices.DeleteFunc(slices.Clone(next.byNamespace[namespace]), func(w workload) bool { return slices.Contains(names, w.Name) })
	for _, name := range names {
		w, err := get(ctx, m.control, api.GetWorkload, client.At(namespace, name))
		if api.Is(err, api.NotFound) {
			continue
		} else if err != nil {
			return err
		}
		at, _ := slices.BinarySearchFunc(list, name, func(w workload, name string) int { return strings.Compare(w.Name, name) })
		list = slices.Insert(list, at, workload{namespace, api.WorkloadSummary{
			Name: name, Kind: w.Spec.Kind, Revision: w.Revision, SettingsVersion: w.SettingsVersion, Status: w.Status,
			Connects: w.Spec.Pod.Connects,
		}})
	}
	next.byNamespace[namespace] = list
	return nil
}

func (m *mirror) readProblems(ctx context.Context, next *snapshot) error {
	list, err := get(ctx, m.control, api.ListProblems, client.At())
	next.Problems, m.problemsRead = list.Problems, time.Now()
	return err
}
