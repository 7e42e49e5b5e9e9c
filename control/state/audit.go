package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/zero/zero/schemas/api"
)

const (
	kindAudit     = "audit"
	kindLastAudit = "last_audit"

	// keepAudit bounds the record of changes.
	keepAudit = 100_000
	// auditPage entries share all but the last two digits of their keys.
	auditPage = 100
)

func auditKey(sequence int) string { return fmt.Sprintf("%016d", sequence) }

// Writes counts what has been stored or removed, so that a caller can tell whether a change did anything.
func (s *State) Writes() int { return s.writes }

// Audit numbers an entry, and adds it to the record of changes.
func (s *State) Audit(entry *api.AuditEntry, now time.Time) {
	s.LastAudit++
	entry.Sequence, entry.Time = s.LastAudit, now.UTC()
	s.put(kindAudit, auditKey(entry.Sequence), entry)
	s.put(kindLastAudit, "", s.LastAudit)
	if entry.Sequence > keepAudit {
		s.remove(kindAudit, auditKey(entry.Sequence-keepAudit))
	}
}

// ReadAudit gives the newest entries that match, up to a sequence. It reads a page at a time, so that no commit waits long.
func ReadAudit(from Source, newest, limit int, match func(*api.AuditEntry) bool) (found []api.AuditEntry, _ error) {
	for page := newest / auditPage; page >= 0 && len(found) < limit; page-- {
		start, kept := len(found), false
		if err := scan(from, kindAudit, auditKey(page * auditPage)[:14], func(_ string, entry *api.AuditEntry) error {
			kept = true
			if entry.Sequence <= newest && match(entry) {
				found = append(found, *entry)
			}
			return nil
		}); err != nil || !kept {
			return found, err
		}
		slices.Reverse(found[start:])
	}
	return found[:min(len(found), limit)], nil
}
