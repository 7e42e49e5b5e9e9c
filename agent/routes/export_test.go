package routes

import "sync"

// ClearFlowsUnder has the deletion of stale flows wait for a lock. Call it before Run.
func (r *Routes) ClearFlowsUnder(lock sync.Locker) {
	r.clearFlows = func() error {
		lock.Lock()
		defer lock.Unlock()
		return r.table.ClearFlows()
	}
}
