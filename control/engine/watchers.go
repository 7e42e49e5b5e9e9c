package engine

import "sync"

// signal holds at most one wake-up, so that sending never waits.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

type watchers struct {
	mutex sync.Mutex
	byKey map[string]map[signal]bool
}

func (w *watchers) add(key string) (<-chan struct{}, func()) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.byKey == nil {
		w.byKey = map[string]map[signal]bool{}
	}
	if w.byKey[key] == nil {
		w.byKey[key] = map[signal]bool{}
	}
	changed := make(signal, 1)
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
		changed.send()
	}
}

func (w *watchers) notifyAll() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, signals := range w.byKey {
		for changed := range signals {
			changed.send()
		}
	}
}
