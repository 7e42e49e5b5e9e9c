package nft

import (
	"errors"
	"testing"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/must"
)

// A transaction runs inside the send, which takes long on a machine that is short of CPU.
func TestACommitOutlastsASlowSend(t *testing.T) {
	t.Parallel()
	conn := must.Get(connect())
	defer conn.Close()
	conn.DelTable(conn.AddTable(&nftables.Table{Name: "slow", Family: nftables.TableFamilyINet}))
	committed := make(chan error, 1)
	must.Do(t, must.Get(conn.socket.SyscallConn()).Write(func(uintptr) bool { // no other write starts meanwhile
		go func() { committed <- conn.commit() }()
		time.Sleep(32 * time.Second)
		return true
	}))
	must.Do(t, <-committed)
}

func TestAFailedCommitGivesItsCauseAndLeavesNoAnswerBehind(t *testing.T) {
	conn := must.Get(connect())
	defer conn.Close()
	table := &nftables.Table{Name: "missing", Family: nftables.TableFamilyINet}
	conn.DelTable(table)
	conn.DelTable(table)
	if err := conn.commit(); !errors.Is(err, unix.ENOENT) {
		t.Errorf("got %v", err)
	}
	conn.DelTable(conn.AddTable(table))
	must.Do(t, conn.commit())
	must.Get(conn.ListTables())
}
