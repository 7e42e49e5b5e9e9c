package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/moby/sys/user"

	"github.com/zero/zero/runtime/sandbox"
)

const (
	// Slots is how many ranges of host IDs a node has, and how many addresses.
	Slots = 1024
	// MaxPods leaves slots over, so that an address is not reused at once.
	MaxPods = 1000

	// proxySlot has the address of the node itself.
	proxySlot = 1

	blockIDs = Slots * sandbox.IDs
	// topBlock is the last that ends clear of what systemd reserves below 2³¹. Some programs mistake higher IDs.
	topBlock = 30
)

func reservationPath(block int) string { return filepath.Join(runRoot, "ids."+strconv.Itoa(block)) }

func (l Layout) reservedBlock() (int, bool) {
	for block := topBlock; block > 0; block-- {
		if owner, _ := os.Readlink(reservationPath(block)); owner == l.Run {
			return block, true
		}
	}
	return 0, false
}

// ReserveIDs gives the first of the node's host IDs. No user, subordinate range or other node of the machine has any of them.
func (l Layout) ReserveIDs() (int, error) {
	if block, ok := l.reservedBlock(); ok {
		return block * blockIDs, nil
	}
	taken, err := takenIDs()
	if err != nil {
		return 0, err
	}
	for block := topBlock; block > 0; block-- {
		first := int64(block) * blockIDs
		if slices.ContainsFunc(taken, func(r user.SubID) bool { return r.SubID < first+blockIDs && first < r.SubID+r.Count }) {
			continue
		}
		if err := os.Symlink(l.Run, reservationPath(block)); !errors.Is(err, fs.ErrExist) {
			return int(first), err
		}
	}
	return 0, errors.New("pods need 67,108,864 host IDs in a row below 2,080,374,784, and none are free: " +
		"shrink the ranges in /etc/subuid and /etc/subgid")
}

// ProxyUser is the host ID of the node's proxy, if the node has reserved its IDs. It is in the range of a slot that no pod gets.
func (l Layout) ProxyUser() (id int, reserved bool) {
	block, reserved := l.reservedBlock()
	return block*blockIDs + proxySlot*sandbox.IDs, reserved
}

// BridgeUser is the host ID of the processes that serve Agones' SDK. It follows the proxy's.
func (l Layout) BridgeUser() (id int, reserved bool) {
	id, reserved = l.ProxyUser()
	return id + 1, reserved
}

func (l Layout) releaseIDs() error {
	if block, ok := l.reservedBlock(); ok {
		return os.Remove(reservationPath(block))
	}
	return nil
}

func takenIDs() ([]user.SubID, error) {
	subUsers, subUsersErr := user.ParseSubIDFile("/etc/subuid")
	subGroups, subGroupsErr := user.ParseSubIDFile("/etc/subgid")
	users, usersErr := user.ParsePasswdFile("/etc/passwd")
	groups, groupsErr := user.ParseGroupFile("/etc/group")
	for _, err := range []error{subUsersErr, subGroupsErr, usersErr, groupsErr} {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	taken := slices.Concat(subUsers, subGroups)
	for _, account := range users {
		taken = append(taken, user.SubID{SubID: int64(account.Uid), Count: 1})
	}
	for _, group := range groups {
		taken = append(taken, user.SubID{SubID: int64(group.Gid), Count: 1})
	}
	return taken, nil
}
