package state

import (
	"slices"

	"github.com/zero/zero/control/db"
)

// waiters leads from the key of a workload, and the name of one whose revision waits for it, to the latter's key.
var waiters = db.NewTable[string]()

// Wait is what a workload's revision waits for. It is found out again after a restart.
type Wait struct {
	// For lists those of settings.after that are not ready.
	For     []string
	Blocker Blocker
}

// Blocker is a workload that keeps a wait from ending, be it one that is waited for or one that those wait for. It is zero for none.
type Blocker struct{ Name, Reason, LastOutput string }

// SetWait replaces a workload's.
func (tx *Tx) SetWait(key string, wait Wait) {
	if w := *Workloads.Get(tx, key); !slices.Equal(w.Wait.For, wait.For) || w.Wait.Blocker != wait.Blocker {
		w.Wait = wait
		tx.putWorkload(key, &w)
	}
}

// WaitersFor lists the keys of the workloads whose waiting revisions name the one with a key.
func (v View) WaitersFor(key string) []string { return waiters.List(v, key+"/") }

// AnyWaiting reports whether any revision waits.
func (v View) AnyWaiting() bool { return waiters.Len(v) > 0 }

func (w *Workload) waiterKeys() (keys []string) {
	if w != nil && w.Waiting {
		for _, name := range w.Settings.After {
			keys = append(keys, Key(w.Namespace, name)+"/"+w.Name)
		}
	}
	return keys
}
