package engine

import (
	"sync"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/multimap"
)

type watchers struct {
	mutex sync.Mutex
	byKey map[string]map[chan struct{}]bool
}

func (w *watchers) add(key string) (<-chan struct{}, func()) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.byKey == nil {
		w.byKey = map[string]map[chan struct{}]bool{}
	}
	changed := make(chan struct{}, 1)
	multimap.Add(w.byKey, key, changed)
	return changed, func() {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		multimap.Remove(w.byKey, key, changed)
	}
}

func (w *watchers) notify(key string) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for changed := range w.byKey[key] {
		loop.Wake(changed)
	}
}

func (w *watchers) notifyAll() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, signals := range w.byKey {
		for changed := range signals {
			loop.Wake(changed)
		}
	}
}
