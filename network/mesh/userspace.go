package mesh

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"

	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/ipc"
	"golang.zx2c4.com/wireguard/tun"
)

// Userspace runs wireguard-go in this process. The zero value is ready, and costs nothing until Start.
type Userspace struct {
	mutex  sync.Mutex
	device *device.Device
	socket net.Listener
}

// Start makes the link, with the socket through which wgctrl configures it. It runs until the link is deleted.
func (u *Userspace) Start() error {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if _, err := net.InterfaceByName(LinkName); err == nil && u.device != nil {
		return nil
	}
	u.stop()
	link, err := tun.CreateTUN(LinkName, device.DefaultMTU)
	if err != nil {
		return fmt.Errorf("the kernel has no WireGuard, and wireguard-go needs /dev/net/tun: %w", err)
	}
	socket, err := listen()
	if err != nil {
		return errors.Join(err, link.Close())
	}
	running := device.NewDevice(link, conn.NewDefaultBind(), &device.Logger{
		Verbosef: device.DiscardLogf,
		Errorf:   func(format string, args ...any) { slog.Debug("wireguard: " + fmt.Sprintf(format, args...)) },
	})
	u.device, u.socket = running, socket
	go func() {
		for {
			client, err := socket.Accept()
			if err != nil {
				return
			}
			go running.IpcHandle(client)
		}
	}()
	go func() {
		<-running.Wait()
		u.mutex.Lock()
		defer u.mutex.Unlock()
		if u.device == running {
			u.stop()
		}
	}()
	return nil
}

func listen() (net.Listener, error) {
	file, err := ipc.UAPIOpen(LinkName)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	socket, err := net.FileListener(file)
	if err == nil {
		socket.(*net.UnixListener).SetUnlinkOnClose(true)
	}
	return socket, err
}

// Running reports whether this process carries the mesh.
func (u *Userspace) Running() bool {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return u.device != nil
}

// Close ends wireguard-go, and its link with it.
func (u *Userspace) Close() {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.stop()
}

func (u *Userspace) stop() {
	if u.device != nil {
		_ = u.socket.Close() // a listener has nothing to lose
		u.device.Close()
		u.device, u.socket = nil, nil
	}
}
