package archive

import (
	"archive/tar"
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"
)

// aclEntry is struct posix_acl_xattr_entry of linux/posix_acl_xattr.h.
type aclEntry struct {
	Tag, Permissions uint16
	ID               uint32
}

const aclVersion, aclNoID = 2, math.MaxUint32

// aclTags holds the kernel's tag for each kind of entry without an ID, and for one with an ID where there is one.
var aclTags = map[string][2]uint16{"user": {0x01, 0x02}, "group": {0x04, 0x08}, "mask": {0x10}, "other": {0x20}}

// convertACLs turns the ACLs that `tar --acls` writes as text into attributes. Without its ACL, a file's mode would give
// the whole group what the mask allows.
func convertACLs(header *tar.Header) error {
	for _, kind := range []string{"access", "default"} {
		text, attribute := header.PAXRecords["SCHILY.acl."+kind], attributePrefix+"system.posix_acl_"+kind
		if text == "" || header.PAXRecords[attribute] != "" {
			continue
		}
		var entries []aclEntry
		for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == ',' }) {
			entry, ok := parseACLEntry(line)
			if !ok {
				return refused("the ACL of %.200q has the entry %.100q, which names nobody by a number up to %d; "+
					"make the archive with tar --xattrs in place of --acls", header.Name, line, maxID)
			}
			entries = append(entries, entry)
		}
		slices.SortFunc(entries, func(a, b aclEntry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
		value, err := binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, entries)
		if err != nil {
			return err
		}
		header.PAXRecords[attribute] = string(value)
	}
	return nil
}

// parseACLEntry reads KIND:WHO:PERMISSIONS. After a name, bsdtar and star add its number as a fourth field.
func parseACLEntry(line string) (entry aclEntry, ok bool) {
	line, _, _ = strings.Cut(line, "#") // the effective permissions, as a comment
	fields := strings.Split(strings.TrimSpace(line), ":")
	tags, known := aclTags[fields[0]]
	if !known || len(fields) < 3 {
		return entry, false
	}
	entry = aclEntry{Tag: tags[0], ID: aclNoID}
	for bit, letter := range "xwr" {
		if strings.ContainsRune(fields[2], letter) {
			entry.Permissions |= 1 << bit
		}
	}
	who := fields[1]
	if who == "" {
		return entry, true
	}
	if len(fields) > 3 {
		who = fields[3]
	}
	id, err := strconv.ParseUint(who, 10, 16)
	entry.Tag, entry.ID = tags[1], uint32(id)
	return entry, err == nil && entry.Tag != 0
}
