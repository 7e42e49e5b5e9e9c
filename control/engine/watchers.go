package engine

import (
	"sync"

	"github.com/zero/zero/internal/loop"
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
	if w.byKey[key] == nil {
		w.byKey[key] = map[chan struct{}]bool{}
	}
	changed := make(chan struct{}, 1)
	w.byKey[key][changed] = true
	return changed, func() {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		if delete(w.byKey[key], changed); len(w.byKey[key]) == 0 {
			delete(w.byKey, key)
		}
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
