package control

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/zero/zero/control/store"
	"github.com/zero/zero/internal/fsutil"
)

// listen opens the port, and gives the address that others dial. A port that was chosen is kept, because nodes and clients hold it.
func listen(dir string, config Config) (_ net.Listener, advertised string, err error) {
	host, port, err := net.SplitHostPort(cmp.Or(config.Listen, "127.0.0.1:0"))
	if err != nil {
		return nil, "", fmt.Errorf("the listen address must be HOST:PORT, such as 127.0.0.1:7443: %w", err)
	}
	if config.Advertise != "" {
		if host, port, err := net.SplitHostPort(config.Advertise); err != nil || host == "" || port == "" ||
			strings.ContainsAny(config.Advertise, "/@ ") {
			return nil, "", fmt.Errorf("the advertised address %q must be HOST:PORT, such as zero.example.com:7443", config.Advertise)
		}
	}
	portFile, advice := filepath.Join(dir, "port"), "choose another address"
	if port == "0" {
		if saved, err := os.ReadFile(portFile); err == nil {
			port, advice = strings.TrimSpace(string(saved)),
				"nodes and clients know this port from an earlier start: free it, or remove "+portFile
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, "", err
		}
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, "", fmt.Errorf("control cannot listen: %w; %s", err, advice)
	}
	bound := listener.Addr().(*net.TCPAddr)
	if port == "0" {
		if err := fsutil.WriteDurably(portFile, fmt.Appendln(nil, bound.Port), 0o600); err != nil {
			listener.Close()
			return nil, "", err
		}
	}
	if bound.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	return listener, cmp.Or(config.Advertise, net.JoinHostPort(host, strconv.Itoa(bound.Port))), nil
}

// guarded keeps a process that was held up from taking connections before it knows that it is still the active one.
type guarded struct {
	net.Listener
	term *store.Term
}

func (g guarded) Accept() (net.Conn, error) {
	for {
		conn, err := g.Listener.Accept()
		if err != nil || g.term.Check() == nil {
			return conn, err
		}
		conn.Close()
	}
}
