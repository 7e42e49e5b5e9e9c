// Package changes passes the cluster's committed changes on to those who wait for them: long polls, streams and webhooks.
package changes

import (
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/multimap"
	"github.com/zero/zero/schemas/api"
)

// Kept is how many of the latest changes can be read again.
const Kept = 16_384

// Stream is safe for concurrent use.
type Stream struct {
	// boot tells this process's cursors and versions from another's.
	boot string

	mutex    sync.Mutex
	watchers map[api.Object]map[chan struct{}]bool
	// recent ends with the change numbered last.
	recent []api.ObjectChange
	last   int64
	// deleted has, by name, the number of a recent change that deleted a namespace.
	deleted map[string]int64
}

// NewStream makes one, whose Observe must be given to the engine.
func NewStream() *Stream {
	return &Stream{boot: state.RandomID()[:8], watchers: map[api.Object]map[chan struct{}]bool{}, deleted: map[string]int64{}}
}

// Observe is the stream's engine.Observer.
func (s *Stream) Observe(commit engine.Commit) (never time.Time) {
	if len(commit.Shown) == 0 {
		return never
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.recent, s.last = append(s.recent, commit.Shown...), s.last+int64(len(commit.Shown))
	s.recent = s.recent[max(0, len(s.recent)-Kept):]
	s.notify(api.Object{})
	for _, change := range commit.Shown {
		s.notify(change.Object)
		s.notify(api.Object{Kind: change.Kind})
		if change.Kind == api.KindNamespace && change.Deleted {
			maps.DeleteFunc(s.deleted, func(_ string, number int64) bool { return number < s.last-Kept })
			s.deleted[change.Name] = s.last
		}
	}
	return never
}

func (s *Stream) notify(object api.Object) {
	for changed := range s.watchers[object] {
		loop.Wake(changed)
	}
}

// Watch gives a channel that receives when an object may have changed. With only a kind it is any of that kind, and with nothing,
// any at all. Watch first and read after, and no change is missed.
func (s *Stream) Watch(object api.Object) (changed <-chan struct{}, stop func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	signal := make(chan struct{}, 1)
	multimap.Add(s.watchers, object, signal)
	return signal, func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		multimap.Remove(s.watchers, object, signal)
	}
}

// Version is a number of this process as the API shows it.
func (s *Stream) Version(number int64) string { return s.boot + "-" + strconv.FormatInt(number, 10) }

// Filter picks changes. inDeletedNamespace means that the object's namespace has been deleted since, and another may have its name.
type Filter func(object api.Object, inDeletedNamespace bool) bool

// Read gives up to a limit of the changes after a cursor that pass a filter.
// For an empty cursor it gives none, and the cursor of the present.
func (s *Stream) Read(cursor string, limit int, passes Filter) (api.Changes, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if cursor == "" {
		return api.Changes{Cursor: s.Version(s.last)}, nil
	}
	digits, ours := strings.CutPrefix(cursor, s.boot+"-")
	after, err := strconv.ParseInt(digits, 10, 64)
	if !ours || err != nil || after > s.last || after < s.last-int64(len(s.recent)) {
		return api.Changes{}, api.Errorf(api.Gone,
			"the changes after this cursor are not kept; take a new one by leaving after out, and then list what you follow again")
	}
	var read []api.ObjectChange
	for _, change := range s.recent[len(s.recent)-int(s.last-after):] {
		if len(read) == limit {
			break
		}
		after++
		if passes(change.Object, after <= s.deleted[change.Owner()]) {
			read = append(read, change)
		}
	}
	return api.Changes{Changes: read, Cursor: s.Version(after)}, nil
}
